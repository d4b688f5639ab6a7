"""The `stationtrain` job."""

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
from ..reports.cards import as_text, describe_stations
from ..stations.features import checked_fields, choose_features, matrix, station_numbers
from ..stations.rows import Rows
from ..stations.scoring import raw_scores
from ..support.arrays import Floats
from ..support.feedback import Feedback


def _columns(job: StationTrain) -> Columns:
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
        job.nodata,
    )


def _check_fields(rows: Rows) -> None:
    """In training every field must be there, and none may give the observation away."""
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
            f"{columns.observation} is the observation, so it cannot be a member or a predictor too."
        )


def _never_negative(observed: Floats, forecast: Floats) -> bool:
    """Like rain and wind: it comes close to zero, and never passes it."""
    return bool(0 <= observed.min() < observed.std() / 2 and forecast.min() > -observed.std() / 100)


def run(job: StationTrain, feedback: Feedback) -> Results:
    rows = Rows.read(job.input, _columns(job))
    _check_fields(rows)
    table, forecast = rows.table, rows.moments[0]
    used = np.flatnonzero(~np.isnan(rows.observed + forecast) & ~np.isnat(rows.dates))
    if not len(used):
        raise Refusal(f"No row of {table.name} has an observation, a date and a forecast.")
    feedback.info(
        f"{len(used):,} of {len(table):,} rows have an observation, a date and a forecast."
    )
    observed, (ids, index) = rows.observed[used], rows.stations
    root = job.distribution != "normal" and _never_negative(observed, forecast[used])
    flexible = root or job.distribution == "quantile"
    target = Target(table.field(job.observation_field), job.units, low=0.0 if root else None)
    stations = sorted({ids[i] for i in np.unique(index[used])} - {""})
    features = choose_features(rows, root)
    names, x = matrix(rows, features, station_numbers(rows, stations))
    methods = [
        m
        for m in METHODS
        if job.method in ("auto", m) and (m != "local_emos" or job.method == m or len(stations) > 1)
    ]

    with Outputs([table.source], feedback) as outputs:
        model_path, report_path = outputs.stage(job.model), job.report and outputs.stage(job.report)
        import torch

        from ...models.networks.export import export
        from ..data.description import value_range
        from ..stations.selection import select

        known = (name for name, values in zip(names, x, strict=True) if np.nan_to_num(values).any())
        feedback.info(f"Fitting {', '.join(methods)} on: {', '.join(dict.fromkeys(known))}.")
        x = np.ascontiguousarray(x[:, used].T)
        selected = select(
            methods,
            names,
            x,
            observed,
            rows.dates[used],
            (root, flexible, target),
            table.name,
            feedback,
        )
        held_out = used[selected.rows]
        scores = {name: own.scores() for name, own in selected.forecasts.items()}
        ranges = {field: value_range(values) for field, values in checked_fields(rows).items()}
        card = StationCard(
            columns=rows.columns,
            features=features,
            stations=stations,
            ranges={field: own for field, own in ranges.items() if own},
            target=target,
            distribution="quantile" if flexible else "normal",
            blend=selected.weights,
            rows=len(used),
            scores={"raw": raw_scores(rows, held_out), **scores},
        )
        graph = export(selected.model, OUTPUTS, torch.from_numpy(x[:500].T[None, :, None].copy()))
        onnx.helper.set_model_props(graph, {cards.KEY: cards.encode(card)})
        model_path.write_bytes(graph.SerializeToString())
        feedback.info(as_text(describe_stations(card)))
        if report_path:
            from ..stations.report import write_training_report

            write_training_report(report_path, card, rows, held_out, selected)
    return {"MODEL": job.model} | ({"REPORT": job.report} if job.report else {})
