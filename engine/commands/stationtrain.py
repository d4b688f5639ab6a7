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
from ..data.bounds import with_bounds
from ..data.wild_labels import plausible_range
from ..io.outputs import Outputs
from ..io.tables.fields import NODATA_MAGNITUDE
from ..reports.cards import as_text, describe_stations
from ..stations.features import checked_fields, choose_features, matrix, station_numbers
from ..stations.fills import agrees_with_forecast
from ..stations.rows import Rows
from ..stations.scoring import raw_scores
from ..support.arrays import Floats, Integers
from ..support.feedback import Feedback
from ..support.names import counted, listed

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


def _target(job: StationTrain, name: str, observed: Floats, feedback: Feedback) -> Target:
    """Return the observed variable with its bounds."""
    target = Target(name, job.units)
    if job.distribution == "normal":
        return target
    return with_bounds(target, name, observed, (job.lower_bound, job.upper_bound), feedback)


def _plausible_rows(rows: Rows, used: Integers, forecast: Floats, feedback: Feedback) -> Integers:
    """Return the `used` rows without those whose observation must be a mistake, and name those.

    An observation that its forecast comes near is real, however rare.
    """
    observed = rows.observed[used]
    low, high = plausible_range(observed)
    is_wild = ((observed < low) | (observed > high)) & ~agrees_with_forecast(
        observed, forecast[used]
    )
    if is_wild.any():
        named = [f"{rows.observed[row]:.7g} in row {row + 1}" for row in used[is_wild]]
        feedback.warning(
            f"Training leaves out {counted(len(named), 'observation')} that must be mistaken: "
            f"{listed(named)}. Check the value, its decimal point and its units."
        )
    return used[~is_wild]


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
    used: Integers = np.flatnonzero(~np.isnan(rows.observed + forecast) & ~np.isnat(rows.dates))
    if not len(used):
        raise Refusal(f"No row of {table.name} has an observation, a date and a forecast.")
    feedback.info(
        f"{len(used):,} of {len(table):,} rows have an observation, a date and a forecast."
    )
    used = _plausible_rows(rows, used, forecast, feedback)
    observed = rows.observed[used]
    station_ids, station_of_row = rows.stations
    target = _target(job, table.field(job.observation_field), observed, feedback)
    # Values like rain or wind are fitted as square roots, with a quantile distribution.
    use_roots = target.low == 0 and bool(0 <= observed.min() < observed.std() / 2)
    use_quantiles = (target.low, target.high) != (None, None) or job.distribution == "quantile"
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
