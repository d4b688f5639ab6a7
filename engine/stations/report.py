"""Write the reports of the `stationtrain` and `stationpredict` jobs.

In these functions, `indices` says which of the table's rows the forecasts are for.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...models.format.station_card import StationCard
from ..reports import charts
from ..reports.cards import METHOD_NAMES, describe_stations
from ..reports.page import Picture, Section, number, write_page
from ..reports.score_tables import ScoreEntry, score_tables
from ..reports.verdicts import verdict
from ..statistics.scores.forecasts import Forecasts
from ..statistics.scores.formulas import CRPS_LEVELS, crps_from_quantiles
from ..support.arrays import Floats, Integers
from .rows import Rows
from .scoring import ranks

if TYPE_CHECKING:
    from .selection import Selected


def _skill_map(rows: Rows, indices: Integers, forecasts: Forecasts) -> Picture | None:
    """Return a map of how much the correction lowers the CRPS at each station.

    The result is None if fewer than two stations can be shown.
    """
    longitude, latitude = rows.place("longitude"), rows.place("latitude")
    _, station_of_row = rows.stations
    if longitude is None or latitude is None:
        return None
    _, first_rows, stations = np.unique(
        station_of_row[indices], return_index=True, return_inverse=True
    )

    def crps_by_station(quantiles: Floats) -> Floats:
        crps = crps_from_quantiles(quantiles, CRPS_LEVELS, forecasts.labels)
        return np.asarray(np.bincount(stations, crps), float)

    corrected = crps_by_station(forecasts.mixture.quantiles(CRPS_LEVELS))
    raw = crps_by_station(rows.raw_quantiles(CRPS_LEVELS, indices))
    x, y = longitude[indices[first_rows]], latitude[indices[first_rows]]
    shown = np.flatnonzero(~np.isnan(x + y) & (raw > 0))[: charts.MOST_MAP_DOTS]
    if len(shown) < 2:
        return None
    # A degree of longitude is shorter than a degree of latitude, by the cosine of the latitude.
    places = x[shown] * np.cos(np.radians(y[shown].mean())), y[shown]
    caption = (
        "This shows by how many percent the correction lowers the raw ensemble's error (CRPS). "
        "The forecast became better at blue stations, and worse at red ones."
    )
    skill = 100 * (1 - corrected[shown] / raw[shown])
    return charts.sample_map("Skill per station", caption, places, skill, "RdBu", (-60, 60), "%")


def _charts(
    card: StationCard, rows: Rows, indices: Integers, forecasts: Forecasts
) -> list[Picture]:
    """Return the charts that both reports have."""
    caption = (
        "This shows where each observation falls among the members, before the correction. "
        "Tall columns at both ends mean that the raw ensemble's spread is too small."
    )
    values, bins = ranks(rows, indices)
    pictures = [
        charts.histogram(
            "Rank histogram", caption, values, bins, "The observation's rank in the ensemble"
        ),
        charts.pit_histogram(forecasts.pit()),
        charts.scatter(forecasts.labels, forecasts.mean, card.target.units),
    ]
    if skill_map := _skill_map(rows, indices, forecasts):
        pictures.append(skill_map)
    return pictures


def _verdict(subject: str, corrected: ScoreEntry, raw: ScoreEntry, units: str | None) -> str:
    """Return the verdict on the corrected forecast, and compare its CRPS with the raw one."""
    return (
        f"{verdict(subject, corrected, units)} The error of its whole distribution (CRPS) is "
        f"{number(corrected['crps'])}, compared with {number(raw['crps'])} for the raw ensemble."
    )


def write_training_report(
    path: Path, card: StationCard, rows: Rows, indices: Integers, selected: Selected
) -> None:
    """Write the report of `stationtrain`, which compares the methods on the held-out rows."""
    facts_table, scores_table = describe_stations(card)
    crps = {METHOD_NAMES[name]: scores["crps"] or 0.0 for name, scores in card.scores.items()}
    methods_caption = (
        "The CRPS is the error of the whole forecast distribution, so a shorter bar is better."
    )
    importance_caption = (
        "This shows how much the error (CRPS) rises when a predictor's values are shuffled among "
        "the rows. The longer the bar, the more the model needs that predictor."
    )
    pictures = [
        charts.bars(
            "CRPS by method", methods_caption, crps, charts.labelled("CRPS", card.target.units)
        ),
        *_charts(card, rows, indices, selected.forecasts["blend"]),
        charts.bars(
            "Predictor importance", importance_caption, selected.importance, "Rise in CRPS (%)"
        ),
    ]
    sections = [
        Section("", [scores_table]),
        Section("Charts", pictures=pictures),
        Section("The model", [facts_table]),
    ]
    subject = f"On the latest dates, the corrected forecast of {card.target.name}"
    text = _verdict(subject, card.scores["blend"], card.scores["raw"], card.target.units)
    write_page(path, f"Correction of {rows.table.name}", [text], sections)


def write_scores_report(
    path: Path,
    card: StationCard,
    rows: Rows,
    indices: Integers,
    forecasts: Forecasts,
    scores: Sequence[Any],
) -> None:
    """Write the report of `stationpredict`. `scores` holds the corrected scores, then the raw."""
    subject = f"The corrected forecast of {card.target.name}"
    text = _verdict(subject, scores[0], scores[1], card.target.units)
    sections = [
        Section("", score_tables(card.target.name or "", scores)),
        Section("Charts", pictures=_charts(card, rows, indices, forecasts)),
    ]
    write_page(path, f"Scores of {rows.table.name}", [text], sections)
