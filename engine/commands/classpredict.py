"""The `classpredict` job: run a classifier over one raster, and write the layers that are asked for."""

from __future__ import annotations

from collections.abc import Sequence

from ...jobs.classpredict import ClassPredict
from ...jobs.job import Results
from ...jobs.predict import PredictionOptions
from ...jobs.roles import APPLICABILITY
from ..families.classification.mapping import ClassRequest
from ..io.rasters.reading import Content, Raster
from ..prediction.settings import PredictionSettings
from ..prediction.task import Order, Task
from ..prediction.writer import predict_into
from ..support.feedback import Feedback
from .settings import settings_of


def class_order(job: PredictionOptions, roles: Sequence[str]) -> Order:
    """Return the `Order` that asks for the layers with these roles, with the job's settings."""
    request = ClassRequest([role for role in roles if role != APPLICABILITY.name])
    settings = settings_of(job, PredictionSettings)
    return Order(settings, request, APPLICABILITY.name in roles, as_classes=True)


def run(job: ClassPredict, feedback: Feedback) -> Results:
    paths = job.layer_paths()
    with Raster(job.input, Content.PREDICTORS) as raster:
        predict_into(Task(raster, class_order(job, list(paths))), paths, feedback)
    return {role.upper(): path for role, path in paths.items()}
