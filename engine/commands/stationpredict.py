"""The `stationpredict` job."""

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
from ..support.threads import Pipeline, cores

_ROWS_AT_ONCE = 4096
_CHARTED = 20_000


def _quantile_field(level: float) -> str:
    whole, _, rest = f"{100 * level:.6g}".partition(".")
    return f"q{whole:0>2}" + f"_{rest}" * bool(rest)


def _threshold_field(threshold: float) -> str:
    digits = (
        np.format_float_positional(threshold, trim="-").replace(".", "_").replace("-", "minus_")
    )
    return f"p_ge_{digits}" if threshold else "p_gt_0"


def _predict(session: Session, x: Floats, name: str, feedback: Feedback) -> Floats:
    """The mean, the variance and the knots, as (channel, row). A row needs only a forecast."""

    def run(start: int) -> Floats:
        results = session({PREDICTORS: x[None, :, None, start : start + _ROWS_AT_ONCE].copy()})
        feedback.progress(0.5 * start / x.shape[1])
        return np.concatenate([results[output][0, :, 0] for output in OUTPUTS])

    with Pipeline() as pipeline:
        values = np.concatenate(
            list(pipeline.map(run, range(0, x.shape[1], _ROWS_AT_ONCE), cores())), 1
        )
    if values.shape != (2 + KNOTS, x.shape[1]):
        raise Refusal(f"The network in {name} does not fit its card; train the model again.")
    values[:, np.isnan(x[MEAN])] = np.nan
    return values


def _with_points(rows: Rows) -> Table:
    """A plain table gets points from its longitude and latitude, if it has them."""
    if rows.table.geometries is not None:
        return rows.table
    x, y = rows.place("longitude"), rows.place("latitude")
    if x is None or y is None or (np.abs(y) > 90).any():
        return rows.table
    points = np.where(np.isnan(x + y), None, shapely.points(x, y))
    return replace(rows.table, geometries=points, crs=CRS.from_epsg(4326))


def _remarks(
    card: StationCard, rows: Rows, stations: Integers, x: Floats, feedback: Feedback
) -> None:
    if lacking := [member for member in card.columns.members if not rows.has(member)]:
        feedback.warning(
            f"{rows.table.name} lacks the members {', '.join(lacking)}; the others are used."
        )
    if card.stations and (count := int((stations == 0).sum())):
        feedback.info(
            f"Rows of stations that were not in training, which get wider errors: {count:,}."
        )
    if count := int(np.isnan(x[MEAN]).sum()):
        feedback.warning(f"Rows without a forecast, which stay empty: {count:,}.")


def run(job: StationPredict, feedback: Feedback) -> Results:
    card, graph, files = load_station_model(job.model)
    rows, target = Rows.read(job.input, card.columns), card.target
    stations = station_numbers(rows, card.stations)
    _, x = matrix(rows, card.features, stations)
    check_units(rows, card.ranges)
    _remarks(card, rows, stations, x, feedback)
    observed = rows.observed if rows.has(card.columns.observation) else np.full(x.shape[1], np.nan)
    scored = np.flatnonzero(~np.isnan(observed + x[MEAN]))
    paths = {"SCORES": job.scores, "REPORT": job.report}
    if not len(scored) and (job.scores or job.report):
        feedback.warning(f"{rows.table.name} has no observations, so there are no scores.")
    results = {key: path for key, path in paths.items() if path and len(scored)}

    with Outputs([rows.table.source, *files], feedback) as outputs, Pipeline() as pipeline:
        output = TableOutput(job.output, outputs, feedback)
        staged = {key: outputs.stage(path) for key, path in results.items()}
        values = _predict(Session(graph, job.model), x, job.model, feedback)

        def forecasts(which: Any) -> Forecasts:
            mixture = Mixture(values[None, 2:, which], target.low, target.high)
            return Forecasts(observed[which], values[0, which], values[1, which], mixture)

        def score() -> list[dict[str, Any]]:
            comparison = Comparison(rows, job.thresholds)
            for start in range(0, len(scored), _ROWS_AT_ONCE):
                comparison.add(
                    scored[start : start + _ROWS_AT_ONCE],
                    forecasts(scored[start : start + _ROWS_AT_ONCE]),
                )
            return comparison.scores(target.name)

        scoring = pipeline.start(score) if len(scored) else None
        mixture = forecasts(slice(None)).mixture
        added: dict[str, Any] = {"mean": values[0], "sd": np.sqrt(values[1])}
        added |= zip(
            map(_quantile_field, job.quantile_levels),
            mixture.quantiles(job.quantile_levels),
            strict=True,
        )
        added |= {_threshold_field(t): mixture.exceedance(t) for t in job.thresholds}
        added = {name: own.astype(float) for name, own in added.items()}
        if rows.has(card.columns.date):
            added["date_time"] = rows.dates
        output.write(_with_points(rows), added, {UNITS_TAG: target.units})
        if scoring:
            scores = scoring.result()
            feedback.info(as_text(score_tables(target.name or "", scores)))
            if job.scores:
                staged["SCORES"].write_text(json.dumps(scores, indent=1, allow_nan=False))
            if job.report:
                from ..stations.report import write_scores_report

                which = np.random.default_rng(0).permutation(scored)[:_CHARTED]
                write_scores_report(staged["REPORT"], card, rows, which, forecasts(which), scores)
    return {"OUTPUT": output.source, **results}
