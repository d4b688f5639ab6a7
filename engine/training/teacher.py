"""An ensemble's predictions as the labels that a student learns from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from rasterio.windows import Window
from scipy.special import ndtr

from ...jobs.distill import Distill
from ...jobs.errors import Refusal
from ...jobs.predict import Predict
from ...models.card import Target
from ...models.distributions import KNOTS, SCORES, normal_knots
from ..feedback import Feedback
from ..labels.pairing import Located
from ..labels.samples import Samples, SceneLabels, samples_of
from ..prediction.ensemble import open_ensemble
from ..prediction.plan import plan
from ..prediction.products import Request
from ..prediction.ranges import check_units
from ..prediction.task import Task
from ..rasters.grid import Grid
from ..rasters.reading import Raster

MEAN, SD, SHARE = range(3)
PLANES = 3 + KNOTS
"""Per target: the mean, the standard deviation, the variance's epistemic share, and the knots."""


class Teacher:
    def __init__(self, job: Distill, scenes: Sequence[Located]) -> None:
        self._scenes = scenes
        self._job = Predict(
            input=job.inputs[0],
            models=job.models,
            bands=job.bands,
            device=job.device,
            mean="unused.tif",
        )
        with Raster(job.inputs[0]) as first:
            self.ensemble = ensemble = open_ensemble(job.models, len(job.bands or first.bands))
        self.card = ensemble.models[0].card
        for model in ensemble.models:
            if [band.name for band in model.card.bands] != [band.name for band in self.card.bands]:
                raise Refusal(
                    f"{model.name} takes other bands than {ensemble.models[0].name}; distil them apart."
                )
        self.name, self.files = ensemble.name, ensemble.files
        self.targets = [Target()] * (PLANES * len(ensemble.targets))
        roles = [
            "mean",
            *["epistemic"] * (ensemble.members > 1),
            *["variance", "quantiles"] * bool(ensemble.variances),
        ]
        self._request = Request(roles, levels=ndtr(SCORES).tolist(), bounded=False)

    @contextmanager
    def on(self, scene: int, grid: Grid) -> Iterator[SceneLabels]:
        with Raster(self._scenes[scene].path) as raster:
            task = Task(raster, self._job, self._request)
            if task.products.network.footprint.zoom > 1:
                raise Refusal(
                    f"{self.name} gives finer pixels than it takes, and cannot be distilled."
                )
            if task.scene.samples:
                check_units(task.scene, task.scene.sample_pixels())
            tiles = plan(task.scene, task.products.network.footprint, self._job)
            choice = task.choose(tiles, Feedback())

            def labels(window: Window) -> Samples | None:
                layers = task.block(tiles, choice, window)
                mean, count = layers["mean"], self.ensemble.variances
                epistemic = layers.get("epistemic", 0 * mean)
                total = np.concatenate([layers.get("variance", mean[:0]), epistemic[count:]])
                knots = normal_knots(mean, total).swapaxes(0, 1)
                if count:
                    knots[:count] = layers["quantiles"].reshape(count, KNOTS, *mean.shape[1:])
                moments = np.stack([mean, np.sqrt(total), epistemic / np.maximum(total, 1e-30)], 1)
                return samples_of(np.concatenate([moments, knots], 1).reshape(-1, *mean.shape[1:]))

            yield labels

    def summarise(self, feedback: Feedback) -> None:
        """There is nothing to count."""
