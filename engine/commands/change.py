"""The `change` job: predict two dates in one pass, and write their difference with its variance."""

from __future__ import annotations

from ...jobs.change import Change
from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.roles import APPLICABILITY
from ..data.description import titles
from ..families.regression.change import ChangeRequest, persistences
from ..io.rasters.reading import Content, Raster
from ..prediction.settings import PredictionSettings
from ..prediction.task import Order, Task
from ..prediction.writer import predict_into
from ..support.feedback import Feedback
from .settings import settings_of


def run(job: Change, feedback: Feedback) -> Results:
    paths = job.layer_paths()
    request = ChangeRequest([role for role in paths if role != APPLICABILITY.name], job.least_loss)
    order = Order(settings_of(job, PredictionSettings), request, APPLICABILITY.name in paths)
    with (
        Raster(job.after, Content.PREDICTORS) as after,
        Raster(job.before, Content.PREDICTORS) as before,
    ):
        if job.before == job.after:
            raise Refusal(
                f"BEFORE and AFTER are both {after.name}; give the predictors of two dates."
            )
        task = Task(after, order, before)
        models = task.scene.ensemble.models
        for title, own in zip(titles(models[0].card.targets), persistences(models), strict=False):
            if own is None:
                feedback.info(
                    f"It is unknown how far the errors of {title} persist between dates, so they count "
                    "as independent. The error bars are then probably wider than they need to be. To "
                    "learn it, train on two dates of the same ground, each with its own labels."
                )
            else:
                feedback.info(
                    f"Between two dates, the errors of {title} have a correlation of {own:.2f}."
                )
        predict_into(task, paths, feedback)
    return {role.upper(): path for role, path in paths.items()}
