"""The `predict` job: run an ensemble over one raster, and write the layers that are asked for."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...jobs.job import Results
from ...jobs.predict import DistributionOptions, Predict
from ...jobs.roles import APPLICABILITY
from ..families.regression.mapping import RegressionRequest
from ..io.rasters.reading import Content, Raster
from ..prediction.settings import PredictionSettings
from ..prediction.task import Order, Task
from ..prediction.writer import predict_into
from ..support.feedback import Feedback
from ..support.names import safe_stem
from .settings import settings_of


def order_of(job: DistributionOptions, roles: Sequence[str], of_each_member: bool = False) -> Order:
    """Return the `Order` that asks for the layers with these roles, with the job's settings.

    With `of_each_member`, it also asks for each member's own mean and variance.
    """
    regression_roles = [role for role in roles if role != APPLICABILITY.name]
    request = RegressionRequest(
        regression_roles, of_each_member, job.quantile_levels, job.thresholds
    )
    return Order(settings_of(job, PredictionSettings), request, APPLICABILITY.name in roles)


def run(job: Predict, feedback: Feedback) -> Results:
    paths = job.layer_paths()
    results: Results = {role.upper(): path for role, path in paths.items()}
    with Raster(job.input, Content.PREDICTORS) as raster:
        task = Task(raster, order_of(job, list(paths), bool(job.member_folder)))
        if job.member_folder:
            results.update(MEMBER_FOLDER=job.member_folder, MEMBER_MEANS=[], MEMBER_VARIANCES=[])
            # The members' files are named after the mean layer, so that several runs can share
            # one folder.
            for key, layer in task.outputs.layers.items():
                if key not in paths:
                    paths[key] = str(Path(job.member_folder, f"{safe_stem(job.mean)}_{key}.tif"))
                    results[f"MEMBER_{layer.role.upper()}S"].append(paths[key])
        predict_into(task, paths, feedback)
    return results
