"""Write the report of the `evaluate` job, which scores a map against labels."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.pairing import Located
from ..families.regression.evaluation import Evaluation
from ..statistics.scores.events import Event
from ..statistics.scores.scorer import spans_evenly
from ..statistics.scores.spectra import RESOLVED
from ..support.arrays import Floats
from ..support.names import plural
from . import charts
from .page import Picture, Section, write_page
from .score_tables import ScoreEntry, event_name, score_tables
from .verdicts import verdict

_GROUP_PERCENTILES = (*range(10, 100, 10), 97, 99)
"""The chart of the error by value range divides the labels into groups at these percentiles."""


def _error_by_range(observed: Floats, errors: Floats, units: str | None) -> Picture:
    """Return a chart of the RMSE and the bias against the observed value."""
    edges = np.unique(np.percentile(observed, _GROUP_PERCENTILES))
    groups = np.digitize(observed, edges, right=True)
    counts = np.bincount(groups)
    centres, bias, mean_squares = (
        np.bincount(groups, values)[counts > 0] / counts[counts > 0]
        for values in (observed, errors, errors**2)
    )
    lines = {"RMSE": (centres, np.sqrt(mean_squares)), "Bias": (centres, bias)}
    caption = (
        "Where the bias is above zero, the map is too high. "
        "Most maps overestimate low values and underestimate high ones."
    )
    axis_labels = charts.labelled("Observed", units), charts.labelled("Error", units)
    return charts.curves("Error by value range", caption, lines, *axis_labels, level=0)


def _maps(sample: Floats, scenes: Sequence[Located], units: str | None) -> list[Picture]:
    """Return maps of the prediction, the labels and the error, for the scene with most labels.

    `sample` holds the rows of `Evaluation.sample`.
    """
    scene_numbers = sample[:, 0].astype(int)
    shown = int(np.bincount(scene_numbers).argmax())
    scene = scenes[shown]
    _, rows, columns, observed, mean, _ = sample[scene_numbers == shown].T
    rows_run_north = scene.grid.transform.e > 0 and scene.grid.crs
    places = (columns, rows if rows_run_north else -rows)
    errors = mean - observed
    low, high = np.percentile([observed, mean], (1, 99)).tolist()
    error_limit = float(np.percentile(np.abs(errors), 98)) or 1.0
    key = units or ""
    return [
        charts.sample_map(
            "Prediction",
            f"This shows {scene.name} at the pixels that were scored.",
            places,
            mean,
            "viridis",
            (low, high),
            key,
        ),
        charts.sample_map(
            "Reference",
            "This shows the labels, in the same colours as the prediction.",
            places,
            observed,
            "viridis",
            (low, high),
            key,
        ),
        charts.sample_map(
            "Error",
            "The map is too high in red areas, and too low in blue areas.",
            places,
            errors,
            "coolwarm",
            (-error_limit, error_limit),
            key,
        ),
    ]


def _reliability_chart(events: Sequence[Event]) -> Picture:
    lines = {event_name(event.threshold): event.reliability() for event in events}
    caption = "Where a curve follows the dashed line, the event happens as often as it is forecast."
    return charts.curves(
        "Reliability", caption, lines, "Forecast probability", "Observed frequency", diagonal=True
    )


def _precision_recall_chart(events: Sequence[Event]) -> Picture:
    lines = {}
    for event in events:
        precision, recall = event.precision_recall()
        lines[event_name(event.threshold)] = (recall, precision)
    caption = (
        "Precision is the share of the forecast events that happened. Recall is the share of the "
        "observed events that were forecast. A curve nearer to the top right corner is better."
    )
    return charts.curves("Precision and recall", caption, lines, "Recall", "Precision")


def _coherence_chart(evaluation: Evaluation, length_unit: str) -> Picture:
    lines = {
        name: spectrum.curve()
        for name, spectrum in zip(evaluation.names, evaluation.spectra, strict=True)
    }
    caption = (
        "This shows how well the map agrees with the labels in details of each size. "
        "Details can be trusted at the sizes where the curve is above the dashed line."
    )
    x_label = f"Size of the details ({plural(length_unit)})"
    return charts.curves("Spectral coherence", caption, lines, x_label, "Coherence", level=RESOLVED)


def _charts(evaluation: Evaluation, units: str | None, length_unit: str) -> list[Picture]:
    """Return the charts for one target. A chart is left out if the layers for it are missing."""
    _, _, _, observed, mean, pit = evaluation.sample.rows().T
    scorer = evaluation.scorers[0]
    pictures = [
        charts.scatter(observed, mean, units),
        _error_by_range(observed, mean - observed, units),
    ]
    if not np.isnan(pit).all():
        note = ""
        if not spans_evenly(scorer.levels):
            note = (
                "This chart assumes a normal distribution. For skewed values such as rain, give "
                "the 19 quantiles 0.05, 0.1, … 0.95."
            )
        pictures.append(charts.pit_histogram(pit, note))
    if events := [event for event in scorer.events if event.source != "mean"]:
        pictures += [_reliability_chart(events), _precision_recall_chart(events)]
    if evaluation.spectra[0].squares > 1:
        pictures.append(_coherence_chart(evaluation, length_unit))
    return pictures


def _comparison(name: str, baseline: ScoreEntry) -> str:
    """Return a sentence on whether the map called `name` has a lower RMSE than a baseline."""
    difference = baseline["differences"]["rmse"]
    low, high = difference["low"], difference["high"]
    if low is None or low <= 0 <= high:
        return f"These labels do not show whether {name} or {baseline['map']} has the lower RMSE."
    side = "lower" if high < 0 else "higher"
    return f"{name} has a {side} RMSE than {baseline['map']}, by more than chance would explain."


def _verdict(
    target: str, units: str | None, evaluation: Evaluation, scores: Sequence[ScoreEntry]
) -> str:
    """Return the verdict on one target of the map, followed by a sentence on each baseline."""
    of_map, *baselines = scores
    pit = evaluation.sample.rows()[:, -1]
    fair_coverage = None
    if of_map["crps_from"] == of_map["interval_from"] == "quantiles":
        # A label is in the 90 % interval if its PIT is between 0.05 and 0.95.
        fair_coverage = float((np.abs(pit - 0.5) <= 0.45).mean())
    sentences = [verdict(f"The map of {target}", of_map, units, fair_coverage)]
    sentences += [_comparison(of_map["map"], baseline) for baseline in baselines]
    return " ".join(sentences)


def write_report(
    path: Path,
    targets: Sequence[str],
    units: Sequence[str | None],
    evaluations: Sequence[Evaluation],
    scores: Sequence[Sequence[ScoreEntry]],
    scenes: Sequence[Located],
    warnings: Sequence[str],
) -> None:
    """Write the page. `targets`, `units`, `evaluations` and `scores` have one item per target."""
    verdicts, sections = [*warnings], []
    for target, target_units, evaluation, target_scores in zip(
        targets, units, evaluations, scores, strict=True
    ):
        verdicts.append(_verdict(target, target_units, evaluation, target_scores))
        length_unit = target_scores[0]["effective_resolution_unit"]
        sections += [
            Section("", score_tables(target, target_scores)),
            Section("Charts", pictures=_charts(evaluation, target_units, length_unit)),
            Section("Maps", pictures=_maps(evaluation.sample.rows(), scenes, target_units)),
        ]
    write_page(path, f"Scores of {evaluations[0].names[0]}", verdicts, sections)
