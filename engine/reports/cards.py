"""A model's card in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...models.format.card import Card, Scores, Target
from ...models.format.station_card import StationCard
from ..data.description import titles
from .page import ReportTable, number

METHOD_NAMES = {
    "raw": "raw ensemble",
    "emos": "global EMOS",
    "local_emos": "local EMOS",
    "linear": "linear network",
    "network": "hidden-layer network",
    "blend": "this model, calibrated",
}
_SCORES = {
    "count": "Held-out labels",
    "rmse": "RMSE",
    "mae": "MAE",
    "bias": "Bias",
    "r2": "R²",
    "crps": "CRPS",
    "coverage_90": "In the 90 % interval",
}


def shape_of(distribution: str, target: Target) -> str:
    """Such as "quantile, at least 0"."""
    if not target.has_variance:
        return "no variance"
    limits = (("at least", target.low), ("at most", target.high))
    return ", ".join([distribution, *(f"{words} {x:g}" for words, x in limits if x is not None)])


def distributions(card: Card) -> list[str]:
    """Return a sentence on each target's distribution, for the log."""
    if card.distribution == "normal":
        meaning = "its error bars reach as far down as up"
    else:
        meaning = "its error bars can reach further on one side than on the other"
    return [
        f"The distribution of {title} is {shape_of(card.distribution, target)}: {meaning}."
        for title, target in zip(titles(card.targets), card.targets, strict=True)
    ]


def score_table(names: Sequence[str], scores: Sequence[Scores]) -> ReportTable:
    rows = [
        [name, *(number(own.get(key), percent=key.startswith("coverage")) for key in _SCORES)]
        for name, own in zip(names, scores, strict=False)
    ]
    return ReportTable("Scores on held-out labels", ["", *_SCORES.values()], rows)


def _facts(facts: Mapping[str, Any]) -> ReportTable:
    return ReportTable("Model", [], [[key, value] for key, value in facts.items() if value])


def deviation_table(card: Card) -> list[ReportTable]:
    """Empty, unless the model is distilled."""
    if not card.distilled:
        return []
    rows = [
        [title, *(number(own.get(key), percent=True) for key in ("mean", "aleatoric", "epistemic"))]
        for title, own in zip(titles(card.targets), card.distilled.deviation, strict=False)
    ]
    note = "Root mean squares on held-out ground, as shares of the ensemble's standard deviation."
    return [
        ReportTable(
            "Deviation from the ensemble",
            ["", "Mean", "Aleatoric sd", "Epistemic sd"],
            rows,
            [note],
        )
    ]


def describe(card: Card) -> list[ReportTable]:
    size, training = card.pixel_size, card.training
    facts = {
        "Members": f"{card.distilled.members}, distilled into one"
        if card.distilled
        else str(card.members),
        "Pixel size": f"{size[0]:.4g} × {size[1]:.4g} m" if size else "any",
        "Tile size": card.tile_size and str(card.tile_size),
        "Overlap": None if card.overlap is None else str(card.overlap),
        "Made from": card.origin,
        "Architecture": training and training.architecture,
        "Training": training
        and f"{training.steps:,} steps by {training.loss} on {training.labels:,} labelled pixels",
    }
    bands = [
        [
            str(index),
            band.name or "",
            *((number(band.range.low), number(band.range.high)) if band.range else ("", "")),
            "may be missing" * band.optional,
        ]
        for index, band in enumerate(card.bands, 1)
    ]
    targets = [
        [title, target.units or "", shape_of(card.distribution, target)]
        for title, target in zip(titles(card.targets), card.targets, strict=True)
    ]
    tables = [
        _facts(facts),
        ReportTable("Predictors", ["Band", "Name", "Trained from", "to", ""], bands),
        ReportTable("Targets", ["Name", "Units", "Distribution"], targets),
    ]
    tables += deviation_table(card)
    return tables + ([score_table(titles(card.targets), training.scores)] if training else [])


def describe_stations(card: StationCard) -> list[ReportTable]:
    columns = card.columns
    forecast = columns.members or filter(None, (columns.mean, columns.sd, columns.variance))
    blend = (f"{weight:.0%} {METHOD_NAMES.get(name, name)}" for name, weight in card.blend.items())
    facts = {
        "Observation": f"{columns.observation} {card.target.units or ''}".strip(),
        "Forecast": ", ".join(forecast),
        "Date": columns.date,
        "Station": columns.station and f"{columns.station} ({len(card.stations):,} known)",
        "Lead time": columns.lead,
        "Further predictors": ", ".join([*columns.predictors, *card.features.place]),
        "Distribution": shape_of(card.distribution, card.target),
        "Method": ", ".join(blend),
        "Trained on": f"{card.rows:,} rows",
    }
    names = [METHOD_NAMES.get(name, name) for name in card.scores]
    return [_facts(facts), score_table(names, list(card.scores.values()))]


def as_text(tables: Sequence[ReportTable]) -> str:
    return "\n\n".join(table.as_text() for table in tables)
