"""The `stationtrain` job: fit a correction of station forecasts, and save it as an ONNX file."""

from __future__ import annotations

import numpy as np
import onnx

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.stationtrain import METHODS, StationTrain
from ...models.format import card as cards
from ...models.format.card import Target
from ...models.format.station_card import OUTPUTS, Columns, StationCard
from ..io.outputs import Outputs
from ..io.tables.fields import NODATA_MAGNITUDE
from ..reports.cards import as_text, describe_stations
from ..stations.features import checked_fields, choose_features, matrix, station_numbers
from ..stations.rows import Rows
from ..stations.scoring import raw_scores
from ..support.arrays import Floats
from ..support.feedback import Feedback

_EXPORT_ROWS = 500
"""This many rows are the example input with which the model is exported."""

_USUAL_NODATA = -9999.0
"""Without NODATA, this value is missing in every field, whatever the other values are."""


def _columns(job: StationTrain) -> Columns:
    # Values near the limit of float32 are always missing, and a card cannot hold them.
    stated = [value for value in job.nodata or () if abs(value) < NODATA_MAGNITUDE]
    nodata, *more_nodata = stated or [_USUAL_NODATA]
    return Columns(
        job.observation_field,
        job.date_field,
        list(job.member_fields),
        job.mean_field,
        job.sd_field,
        job.variance_field,
        job.station_field,
        job.lead_field,
        list(job.predictor_fields),
        nodata,
        more_nodata,
    )


def _check_fields(rows: Rows) -> None:
    """Refuse a table that lacks an input field, or whose observation is also an input.

    `Table.field` refuses a field that is not there.
    """
    columns, table = rows.columns, rows.table
    inputs = [
        *columns.members,
        *columns.predictors,
        columns.mean,
        columns.sd,
        columns.variance,
        columns.lead,
    ]
    if table.field(columns.observation) in [table.field(name) for name in inputs if name]:
        raise Refusal(
            f"{columns.observation} is the observation, so it cannot also be a member or a "
            "predictor."
        )


def _is_bounded_at_zero(observed: Floats, forecast: Floats) -> bool:
    """Return whether the values come close to zero but never go below it, like rain or wind.

    The forecasts may be very slightly negative.
    """
    return bool(0 <= observed.min() < observed.std() / 2 and forecast.min() > -observed.std() / 100)


def _methods_to_fit(method: str, station_count: int) -> list[str]:
    """Return the chosen method, or for `auto` all that suit this number of stations."""
    if method != "auto":
        return [method]
    return [name for name in METHODS if name != "local_emos" or station_count > 1]


def run(job: StationTrain, feedback: Feedback) -> Results:
    rows = Rows.read(job.input, _columns(job))
    _check_fields(rows)
    table = rows.table
    forecast, _ = rows.moments
    used = np.flatnonzero(~np.isnan(rows.observed + forecast) & ~np.isnat(rows.dates))
    if not len(used):
        raise Refusal(f"No row of {table.name} has an observation, a date and a forecast.")
    feedback.info(
        f"{len(used):,} of {len(table):,} rows have an observation, a date and a forecast."
    )
    observed = rows.observed[used]
    station_ids, station_of_row = rows.stations
    # Values like rain or wind are fitted as square roots, with a quantile distribution.
    use_roots = job.distribution != "normal" and _is_bounded_at_zero(observed, forecast[used])
    use_quantiles = use_roots or job.distribution == "quantile"
    target = Target(table.field(job.observation_field), job.units, low=0.0 if use_roots else None)
    stations = sorted({station_ids[index] for index in np.unique(station_of_row[used])} - {""})
    features = choose_features(rows, use_roots)
    feature_names, feature_values = matrix(rows, features, station_numbers(rows, stations))
    methods = _methods_to_fit(job.method, len(stations))

    with Outputs([table.source], feedback) as outputs:
        model_path = outputs.stage(job.model)
        report_path = outputs.stage(job.report) if job.report else None

        # PyTorch takes seconds to import, so it is imported after the quick checks of the input.
        import torch

        from ...models.networks.export import export
        from ..data.description import value_range
        from ..stations.selection import select

        # Related features share a name, which is listed only once.
        names_with_values = dict.fromkeys(
            name
            for name, values in zip(feature_names, feature_values, strict=True)
            if np.nan_to_num(values).any()
        )
        feedback.info(
            f"Fitting {', '.join(methods)}. The predictors are {', '.join(names_with_values)}."
        )
        # From here on, the array is (row, feature), and holds only the rows that are used.
        feature_values = np.ascontiguousarray(feature_values[:, used].T)
        selected = select(
            methods,
            feature_names,
            feature_values,
            observed,
            rows.dates[used],
            (use_roots, use_quantiles, target),
            table.name,
            feedback,
        )
        held_out = used[selected.rows]
        scores = {name: forecasts.scores() for name, forecasts in selected.forecasts.items()}
        ranges = {field: value_range(values) for field, values in checked_fields(rows).items()}
        card = StationCard(
            columns=rows.columns,
            features=features,
            stations=stations,
            ranges={field: limits for field, limits in ranges.items() if limits},
            target=target,
            distribution="quantile" if use_quantiles else "normal",
            blend=selected.weights,
            rows=len(used),
            scores={"raw": raw_scores(rows, held_out), **scores},
            fills=rows.found_fills,
        )
        example = feature_values[:_EXPORT_ROWS].T[None, :, None].copy()
        graph = export(selected.model, OUTPUTS, torch.from_numpy(example))
        onnx.helper.set_model_props(graph, {cards.KEY: cards.encode(card)})
        model_path.write_bytes(graph.SerializeToString())
        feedback.info(as_text(describe_stations(card)))
        if report_path:
            from ..stations.report import write_training_report

            write_training_report(report_path, card, rows, held_out, selected)
    results: Results = {"MODEL": job.model}
    if job.report:
        results["REPORT"] = job.report
    return results
