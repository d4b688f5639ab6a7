"""The `stationpredict` job: correct a table of forecasts, and score it if it has observations."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.stationpredict import StationPredict
from ...jobs.tags import UNITS_TAG
from ...models.format.knots import KNOTS
from ...models.format.station_card import MEAN, OUTPUTS, StationCard
from ...models.graphs.sessions import Session
from ...models.graphs.tensors import PREDICTORS
from ...models.importers.loading import load_station_model
from ..io.outputs import Outputs
from ..io.tables.table import Table
from ..io.tables.writing import TableOutput
from ..reports.cards import as_text
from ..reports.score_tables import score_tables
from ..stations.features import check_units, matrix, station_numbers
from ..stations.rows import Rows
from ..stations.scoring import Comparison
from ..statistics.mixtures import Mixture
from ..statistics.scores.forecasts import Forecasts
from ..support.arrays import Floats, Integers
from ..support.feedback import Feedback
from ..support.names import counted
from ..support.threads import Pipeline, cores

_ROWS_AT_ONCE = 4096

_MOST_CHARTED_ROWS = 20_000
"""The report's charts are drawn from a random sample of at most this many rows."""

_PREDICTING_DONE = 0.5
"""The position of the progress bar when the network has run on all rows."""


def _quantile_field(level: float) -> str:
    """Return the name of a quantile's field, such as q05 for 0.05 and q97_5 for 0.975."""
    whole, _, decimals = f"{100 * level:.6g}".partition(".")
    name = f"q{whole:0>2}"
    return f"{name}_{decimals}" if decimals else name


def _threshold_field(threshold: float) -> str:
    """Return the name of a probability's field, such as p_ge_10 for 10 and p_gt_0 for 0."""
    digits = (
        np.format_float_positional(threshold, trim="-").replace(".", "_").replace("-", "minus_")
    )
    return f"p_ge_{digits}" if threshold else "p_gt_0"


def _predict(session: Session, features: Floats, model_name: str, feedback: Feedback) -> Floats:
    """Run the network on features of (feature, row), and return an array of (channel, row).

    The channels are the mean, the variance, and then the knots of the distribution. A row is NaN
    if it has no ensemble mean. Any other feature may be missing.
    """
    row_count = features.shape[1]

    def predict_from(start: int) -> Floats:
        batch = features[None, :, None, start : start + _ROWS_AT_ONCE].copy()
        results = session({PREDICTORS: batch})
        feedback.progress(_PREDICTING_DONE * start / row_count)
        return np.concatenate([results[output][0, :, 0] for output in OUTPUTS])

    with Pipeline() as pipeline:
        starts = range(0, row_count, _ROWS_AT_ONCE)
        values = np.concatenate(list(pipeline.map(predict_from, starts, cores())), axis=1)
    if values.shape != (2 + KNOTS, row_count):
        raise Refusal(f"The network in {model_name} does not fit its card; train the model again.")
    values[:, np.isnan(features[MEAN])] = np.nan
    return values


def _with_points(rows: Rows) -> Table:
    """Return the table. If it has no geometry, add points at any longitude and latitude it has."""
    if rows.table.geometries is not None:
        return rows.table
    x, y = rows.place("longitude"), rows.place("latitude")
    if x is None or y is None or (np.abs(y) > 90).any():
        return rows.table
    points = np.where(np.isnan(x + y), None, shapely.points(x, y))
    return replace(rows.table, geometries=points, crs=CRS.from_epsg(4326))


def _log_gaps(
    card: StationCard, rows: Rows, stations: Integers, features: Floats, feedback: Feedback
) -> None:
    """Tell the user about missing members, unknown stations, and rows without a forecast."""
    if missing := [member for member in card.columns.members if not rows.has(member)]:
        feedback.warning(
            f"{rows.table.name} lacks the members {', '.join(missing)}; the others are used."
        )
    if card.stations and (count := int((stations == 0).sum())):
        feedback.info(
            "Stations that were not in training get wider error bars. "
            f"This affects {counted(count, 'row')}."
        )
    if count := int(np.isnan(features[MEAN]).sum()):
        feedback.warning(f"Rows without a forecast, which stay empty: {count:,}.")


def run(job: StationPredict, feedback: Feedback) -> Results:
    card, graph, files = load_station_model(job.model)
    target = card.target
    rows = Rows.read(job.input, card.columns, card)
    stations = station_numbers(rows, card.stations)
    _, features = matrix(rows, card.features, stations)
    check_units(rows, card.ranges)
    _log_gaps(card, rows, stations, features, feedback)
    if rows.has(card.columns.observation):
        observed = rows.observed
    else:
        observed = np.full(features.shape[1], np.nan)
    scored = np.flatnonzero(~np.isnan(observed + features[MEAN]))
    paths = {"SCORES": job.scores, "REPORT": job.report}
    if not len(scored) and (job.scores or job.report):
        feedback.warning(f"{rows.table.name} has no observations, so there are no scores.")
    results = {key: path for key, path in paths.items() if path and len(scored)}

    with Outputs([rows.table.source, *files], feedback) as outputs, Pipeline() as pipeline:
        output = TableOutput(job.output, outputs, feedback)
        staged = {key: outputs.stage(path) for key, path in results.items()}
        values = _predict(Session(graph, job.model), features, job.model, feedback)
        means, variances = values[0], values[1]

        def forecasts(selection: Any) -> Forecasts:
            """Return the corrected forecasts of some rows, given as indices or as a slice."""
            mixture = Mixture(values[None, 2:, selection], target.low, target.high)
            return Forecasts(observed[selection], means[selection], variances[selection], mixture)

        def score() -> list[dict[str, Any]]:
            comparison = Comparison(rows, job.thresholds)
            for start in range(0, len(scored), _ROWS_AT_ONCE):
                indices = scored[start : start + _ROWS_AT_ONCE]
                comparison.add(indices, forecasts(indices))
            return comparison.scores(target.name)

        # The scores are computed in another thread while the table is written.
        scoring = pipeline.start(score) if len(scored) else None
        mixture = forecasts(slice(None)).mixture
        new_fields: dict[str, Any] = {"mean": means, "sd": np.sqrt(variances)}
        quantiles = mixture.quantiles(job.quantile_levels)
        for level, quantile in zip(job.quantile_levels, quantiles, strict=True):
            new_fields[_quantile_field(level)] = quantile
        for threshold in job.thresholds:
            new_fields[_threshold_field(threshold)] = mixture.exceedance(threshold)
        new_fields = {name: column.astype(float) for name, column in new_fields.items()}
        if rows.has(card.columns.date):
            new_fields["date_time"] = rows.dates
        output.write(_with_points(rows), new_fields, {UNITS_TAG: target.units})
        if scoring:
            scores = scoring.result()
            feedback.info(as_text(score_tables(target.name or "", scores)))
            if job.scores:
                staged["SCORES"].write_text(json.dumps(scores, indent=1, allow_nan=False))
            if job.report:
                from ..stations.report import write_scores_report

                sample = np.random.default_rng(0).permutation(scored)[:_MOST_CHARTED_ROWS]
                write_scores_report(staged["REPORT"], card, rows, sample, forecasts(sample), scores)
    return {"OUTPUT": output.source, **results}
