"""The reports of `stationtrain` and `stationpredict`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...models.format.station_card import StationCard
from ..reports import charts
from ..reports.cards import METHOD_NAMES, describe_stations
from ..reports.page import Picture, Section, number, write_page
from ..reports.score_tables import score_tables
from ..reports.verdicts import verdict
from ..statistics.scores.forecasts import Forecasts
from ..statistics.scores.formulas import CRPS_LEVELS, crps_from_quantiles
from ..support.arrays import Integers
from .rows import Rows
from .scoring import ranks

if TYPE_CHECKING:
    from .selection import Selected


def _skill_map(rows: Rows, which: Integers, forecasts: Forecasts) -> list[Picture]:
    longitude, latitude, stations = (
        rows.place("longitude"),
        rows.place("latitude"),
        rows.stations[1][which],
    )
    if longitude is None or latitude is None:
        return []
    both = forecasts.mixture.quantiles(CRPS_LEVELS), rows.raw_quantiles(CRPS_LEVELS, which)
    _, first, group = np.unique(stations, return_index=True, return_inverse=True)
    own, raw = (
        np.bincount(group, crps_from_quantiles(q, CRPS_LEVELS, forecasts.labels)) for q in both
    )
    x, y = longitude[which[first]], latitude[which[first]]
    shown = np.flatnonzero(~np.isnan(x + y) & (raw > 0))[:4999]
    if len(shown) < 2:
        return []
    places = x[shown] * np.cos(np.radians(y[shown].mean())), y[shown]
    caption = "How much lower the CRPS is than the raw ensemble's. Blue is better, red worse."
    skill = 100 * (1 - own[shown] / raw[shown])
    return [charts.sample_map("Skill per station", caption, places, skill, "RdBu", (-60, 60), "%")]


def _pictures(
    card: StationCard, rows: Rows, which: Integers, forecasts: Forecasts
) -> list[Picture]:
    caption = "Before the correction. Tall ends mean that the ensemble is too sure of itself."
    return [
        charts.histogram(
            "Rank histogram", caption, *ranks(rows, which), "The observation's rank in the ensemble"
        ),
        charts.pit_histogram(forecasts.pit()),
        charts.scatter(forecasts.labels, forecasts.mean, card.target.units),
        *_skill_map(rows, which, forecasts),
    ]


def _verdict(subject: str, own: Any, raw: Any, units: str | None) -> str:
    crps = f"Its CRPS is {number(own['crps'])}; the raw ensemble's is {number(raw['crps'])}."
    return f"{verdict(subject, own, units)} {crps}"


def write_training_report(
    path: Path, card: StationCard, rows: Rows, which: Integers, selected: Selected
) -> None:
    facts, scores = describe_stations(card)
    crps = {METHOD_NAMES[name]: own["crps"] or 0.0 for name, own in card.scores.items()}
    caption = "How much worse the CRPS gets when the predictor is shuffled among the rows."
    pictures = [
        charts.bars(
            "CRPS by method", "Lower is better.", crps, charts.labelled("CRPS", card.target.units)
        ),
        *_pictures(card, rows, which, selected.forecasts["blend"]),
        charts.bars("Predictor importance", caption, selected.importance, "Rise in CRPS (%)"),
    ]
    subject = f"On the latest dates, the corrected forecast of {card.target.name}"
    sections = [
        Section("", [scores]),
        Section("Charts", pictures=pictures),
        Section("The model", [facts]),
    ]
    text = _verdict(subject, card.scores["blend"], card.scores["raw"], card.target.units)
    write_page(path, f"Correction of {rows.table.name}", [text], sections)


def write_scores_report(
    path: Path,
    card: StationCard,
    rows: Rows,
    which: Integers,
    forecasts: Forecasts,
    scores: Sequence[Any],
) -> None:
    text = _verdict(
        f"The corrected forecast of {card.target.name}", scores[0], scores[1], card.target.units
    )
    sections = [
        Section("", score_tables(card.target.name or "", scores)),
        Section("Charts", pictures=_pictures(card, rows, which, forecasts)),
    ]
    write_page(path, f"Scores of {rows.table.name}", [text], sections)
