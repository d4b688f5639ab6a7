"""Lay out the scores of a map and of its baselines as tables, for the log and the report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..support.names import plural
from .page import ReportTable, number

_SCORE_TITLES = {
    "count": "Number of labels",
    "rmse": "Root mean squared error (RMSE)",
    "mae": "Mean absolute error (MAE)",
    "mse": "Mean squared error (MSE)",
    "bias": "Bias (predicted minus observed)",
    "bias_percent": "Bias, in %",
    "smape": "Symmetric percentage error (SMAPE), in %",
    "correlation": "Correlation",
    "r2": "Share of the variation explained (R²)",
    "effective_resolution": "Effective resolution",
    "crps": "Error of the whole distribution (CRPS)",
    "coverage_90": "Labels in the 90 % interval",
    "width_90": "Mean width of the 90 % interval",
    "spread_error_ratio": "Ratio of spread to error (1 is right)",
}
_EVENT_TITLES = {
    "events": "Number of observed events",
    "pod": "Probability of detection",
    "far": "False alarm ratio",
    "hss": "Heidke skill score",
    "average_precision": "Average precision",
    "brier": "Brier score",
}

_SOURCES = {
    "mean": "its mean alone",
    "mean and variance": "a normal distribution with its mean and variance",
    "quantiles": "its quantiles",
    "exceedance": "its probabilities of exceedance",
}
"""The words for each value that `crps_from` and `probability_from` can have."""

ScoreEntry = Mapping[str, Any]
"""The scores of one map for one target, or for one event, as they are written to JSON."""


def event_name(threshold: float) -> str:
    """Return the condition for an event, such as "≥ 10". For a threshold of 0 it is "> 0"."""
    return f"≥ {threshold:g}" if threshold else "> 0"


def _table(
    title: str,
    names: Sequence[str],
    columns: Sequence[ScoreEntry],
    row_titles: Mapping[str, str],
    first_note: str,
) -> ReportTable:
    """Return a table with a column for each map, and notes that explain any undefined scores."""
    rows = [
        [row_title, *(number(scores[key], key.startswith("coverage")) for scores in columns)]
        for key, row_title in row_titles.items()
    ]
    notes = [first_note]
    for name, scores in zip(names, columns, strict=True):
        reasons = [reason for key, reason in scores["undefined"].items() if key in row_titles]
        if reasons:
            because = ", or ".join(dict.fromkeys(reasons))
            notes.append(f'For "{name}", a dash marks a score that is missing because {because}.')
    return ReportTable(title, ["", *names], rows, notes)


def _difference_table(name: str, baselines: Sequence[ScoreEntry]) -> ReportTable:
    """Return how the scores of the map called `name` differ from those of each baseline."""
    rows = []
    for baseline in baselines:
        cells = [
            f"{number(score['difference'])} ({number(score['low'])} to {number(score['high'])})"
            for score in baseline["differences"].values()
        ]
        rows.append([baseline["map"], *cells])
    notes = [
        f'Each number is the score of "{name}" minus that of the other product. '
        f'A negative number means that "{name}" is better.',
        "The brackets hold a 95 % confidence interval, found by resampling blocks of ground. "
        "If it includes zero, the difference may be due to chance.",
    ]
    if any(baseline["differences"]["rmse"]["low"] is None for baseline in baselines):
        notes.append("A dash means that the labels lie in too few blocks for an interval.")
    return ReportTable(
        "Differences from the other products", ["", "RMSE", "MAE", "CRPS"], rows, notes
    )


def score_tables(target: str, scores: Sequence[ScoreEntry]) -> list[ReportTable]:
    """Return the tables for one target: its scores, each event's scores, and the differences.

    `scores` has one entry for each map, and the user's map is the first.
    """
    names = [entry["map"] for entry in scores]
    first = scores[0]
    row_titles = {key: title for key, title in _SCORE_TITLES.items() if key in first}
    if unit := first.get("effective_resolution_unit"):
        row_titles["effective_resolution"] += f", in {plural(unit)}"
    note = f'The CRPS of "{names[0]}" is calculated from {_SOURCES[first["crps_from"]]}.'
    tables = [_table(f"Scores of {target}", names, scores, row_titles, note)]

    for events in zip(*(entry.get("thresholds", ()) for entry in scores), strict=True):
        title = f"Scores of the event: value {event_name(events[0]['threshold'])}"
        source = _SOURCES[events[0]["probability_from"]]
        note = f'For "{names[0]}", these scores are calculated from {source}.'
        tables.append(_table(title, names, events, _EVENT_TITLES, note))

    if baselines := [entry for entry in scores if "differences" in entry]:
        tables.append(_difference_table(names[0], baselines))
    return tables
