"""Scores as tables, for the log and the report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .page import ReportTable, number

_SCORES = {
    "count": "Labels",
    "rmse": "RMSE",
    "mae": "MAE",
    "mse": "MSE",
    "bias": "Bias",
    "bias_percent": "Bias, %",
    "smape": "SMAPE, %",
    "correlation": "Correlation",
    "r2": "R²",
    "effective_resolution": "Effective resolution",
    "crps": "CRPS",
    "coverage_90": "In the 90 % interval",
    "width_90": "Width of that interval",
    "spread_error_ratio": "Spread / error",
}
_EVENTS = {
    "events": "Events",
    "pod": "Probability of detection",
    "far": "False alarm ratio",
    "hss": "Heidke skill score",
    "average_precision": "Average precision",
    "brier": "Brier score",
}
ScoreEntry = Mapping[str, Any]


def event_name(threshold: float) -> str:
    return f"≥ {threshold:g}" if threshold else "> 0"


def _table(
    title: str,
    names: Sequence[str],
    columns: Sequence[ScoreEntry],
    labels: Mapping[str, str],
    notes: list[str],
) -> ReportTable:
    rows = [
        [label, *(number(own[key], key.startswith("coverage")) for own in columns)]
        for key, label in labels.items()
    ]
    for name, own in zip(names, columns, strict=True):
        reasons = dict.fromkeys(r for key, r in own["undefined"].items() if key in labels)
        notes += [f"A dash for {name} means that {', or '.join(reasons)}."] * bool(reasons)
    return ReportTable(title, ["", *names], rows, notes)


def score_tables(target: str, scores: Sequence[ScoreEntry]) -> list[ReportTable]:
    """For one target, with the user's map first."""
    names, own = [each["map"] for each in scores], scores[0]
    notes = [f"The CRPS of {names[0]} is from its {own['crps_from']}."]
    labels = {key: label for key, label in _SCORES.items() if key in own}
    if unit := own.get("effective_resolution_unit"):
        labels["effective_resolution"] += f", {unit}s"
    tables = [_table(f"Scores of {target}", names, scores, labels, notes)]
    for events in zip(*(each.get("thresholds", ()) for each in scores), strict=True):
        source = [f"The probabilities of {names[0]} are from its {events[0]['probability_from']}."]
        tables.append(
            _table(f"Event: {event_name(events[0]['threshold'])}", names, events, _EVENTS, source)
        )
    rows = [
        [
            each["map"],
            *(
                f"{number(d['difference'])} ({number(d['low'])} to {number(d['high'])})"
                for d in each["differences"].values()
            ),
        ]
        for each in scores
        if "differences" in each
    ]
    if rows:
        note = (
            f"Below zero, {names[0]} is better. "
            "In brackets: a 95 % interval, by drawing blocks of ground."
        )
        tables.append(
            ReportTable(
                f"{names[0]} less each other product", ["", "RMSE", "MAE", "CRPS"], rows, [note]
            )
        )
    return tables
