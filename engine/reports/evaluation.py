"""The report of `evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.pairing import Located
from ..families.regression.evaluation import Evaluation
from ..statistics.scores.scorer import spans_evenly
from ..statistics.scores.spectra import RESOLVED
from ..support.arrays import Floats
from . import charts
from .page import Picture, Section, write_page
from .score_tables import ScoreEntry, event_name, score_tables
from .verdicts import verdict


def _by_range(observed: Floats, errors: Floats, units: str | None) -> Picture:
    groups = np.digitize(
        observed, np.unique(np.percentile(observed, [*range(10, 100, 10), 97, 99])), True
    )
    counts = np.bincount(groups)
    centre, bias, squares = (
        np.bincount(groups, a)[counts > 0] / counts[counts > 0]
        for a in (observed, errors, errors**2)
    )
    lines = {"RMSE": (centre, np.sqrt(squares)), "Bias": (centre, bias)}
    caption = "Most maps overestimate low values and underestimate high ones."
    axes = charts.labelled("Observed", units), charts.labelled("Error", units)
    return charts.curves("Error by value range", caption, lines, *axes, level=0)


def _maps(sample: Floats, scenes: Sequence[Located], units: str | None) -> list[Picture]:
    busiest = int(np.bincount(sample[:, 0].astype(int)).argmax())
    _, rows, columns, observed, mean, _ = sample[sample[:, 0] == busiest].T
    places = (
        columns,
        rows if scenes[busiest].grid.transform.e > 0 and scenes[busiest].grid.crs else -rows,
    )
    low, high = np.percentile([observed, mean], (1, 99)).tolist()
    reach = float(np.percentile(np.abs(mean - observed), 98)) or 1.0
    where, key = f"The scored pixels of {scenes[busiest].name}.", units or ""
    return [
        charts.sample_map("Prediction", where, places, mean, "viridis", (low, high), key),
        charts.sample_map(
            "Reference", "In the same colours.", places, observed, "viridis", (low, high), key
        ),
        charts.sample_map(
            "Error",
            "Red is too high, blue too low.",
            places,
            mean - observed,
            "coolwarm",
            (-reach, reach),
            key,
        ),
    ]


def _pictures(evaluation: Evaluation, units: str | None, length: str) -> list[Picture]:
    observed, mean, pit = evaluation.sample.rows()[:, 3:].T
    pictures = [charts.scatter(observed, mean, units), _by_range(observed, mean - observed, units)]
    if not np.isnan(pit).all():
        note = " It is for a normal curve; for skewed values such as rain, give 19 quantiles."
        pictures.append(
            charts.pit_histogram(pit, note * (not spans_evenly(evaluation.scorers[0].levels)))
        )
    if events := [event for event in evaluation.scorers[0].events if event.source != "mean"]:
        lines = {event_name(event.threshold): event.reliability() for event in events}
        caption = "On the line, an event happens as often as it is forecast."
        pictures.append(
            charts.curves(
                "Reliability", caption, lines, "Forecast probability", "Observed frequency", True
            )
        )
        lines = {event_name(event.threshold): event.precision_recall()[::-1] for event in events}
        caption = "The nearer to the top right corner, the better."
        pictures.append(
            charts.curves("Precision and recall", caption, lines, "Recall", "Precision")
        )
    if evaluation.spectra[0].windows > 1:
        lines = {n: s.curve() for n, s in zip(evaluation.names, evaluation.spectra, strict=True)}
        caption = "Detail is real at the scales where the curve is above the dashed line."
        pictures.append(
            charts.curves(
                "Spectral coherence",
                caption,
                lines,
                f"Scale ({length}s)",
                "Coherence",
                level=RESOLVED,
            )
        )
    return pictures


def _comparison(own: ScoreEntry, other: ScoreEntry) -> str:
    low, high = (other["differences"]["rmse"][end] for end in ("low", "high"))
    if low is None or low <= 0 <= high:
        return (
            f"These labels cannot tell whether {own['map']} or {other['map']} has the lower RMSE."
        )
    side = "lower" if high < 0 else "higher"
    return f"{own['map']} has a {side} RMSE than {other['map']}, beyond chance."


def write_report(
    path: Path,
    targets: Sequence[str],
    units: Sequence[str | None],
    evaluations: Sequence[Evaluation],
    scores: Sequence[Sequence[ScoreEntry]],
    scenes: Sequence[Located],
) -> None:
    verdicts, sections = [], []
    for target, own_units, evaluation, own in zip(targets, units, evaluations, scores, strict=True):
        comparisons = [_comparison(own[0], other) for other in own[1:]]
        pit, fair = evaluation.sample.rows()[:, -1], None
        if own[0]["crps_from"] == own[0]["interval_from"] == "quantiles":
            fair = float((np.abs(pit - 0.5) <= 0.45).mean())
        verdicts.append(
            " ".join([verdict(f"The map of {target}", own[0], own_units, fair), *comparisons])
        )
        pictures = _pictures(evaluation, own_units, own[0]["effective_resolution_unit"])
        sections += [
            Section("", score_tables(target, own)),
            Section("Charts", pictures=pictures),
            Section("Maps", pictures=_maps(evaluation.sample.rows(), scenes, own_units)),
        ]
    write_page(path, f"Scores of {evaluations[0].names[0]}", verdicts, sections)
