"""An ensemble's predictions as the labels that a student learns from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from rasterio.windows import Window
from scipy.special import ndtr

from ...jobs import roles
from ...jobs.errors import Refusal
from ...models.format.card import Target
from ...models.format.knots import KNOTS, SCORES, normal_knots
from ..data.labels.samples import Samples, SceneLabels, samples_of
from ..data.pairing import Located
from ..families.regression.mapping import RegressionRequest, variance_count
from ..io.rasters.grid import Grid
from ..io.rasters.reading import Raster
from ..prediction.ensemble import open_ensemble
from ..prediction.ranges import check_units
from ..prediction.settings import PredictionSettings
from ..prediction.task import Order, Task
from ..support.feedback import Feedback

MEAN, SD, SHARE = range(3)
PLANES = 3 + KNOTS
"""Per target: the mean, the standard deviation, the variance's epistemic share, and the knots."""


class Teacher:
    """The `Truth` of a student: its labels are what an ensemble predicts."""

    def __init__(self, settings: PredictionSettings, scenes: Sequence[Located]) -> None:
        self._scenes = scenes
        with Raster(scenes[0].path) as first:
            ensemble = open_ensemble(settings.models, len(settings.bands or first.bands))
        self.ensemble, self.variances = ensemble, variance_count(ensemble.models)
        self.card = ensemble.models[0].card
        for model in ensemble.models:
            if [band.name for band in model.card.bands] != [band.name for band in self.card.bands]:
                raise Refusal(
                    f"{model.name} takes other bands than {ensemble.models[0].name}; distil them apart."
                )
        self.name, self.files = ensemble.name, ensemble.files
        self.targets = [Target()] * (PLANES * len(self.card.targets))
        wanted = [roles.MEAN.name]
        if ensemble.members > 1:
            wanted.append(roles.EPISTEMIC.name)
        if self.variances:
            wanted += [roles.VARIANCE.name, roles.QUANTILES.name]
        request = RegressionRequest(wanted, levels=ndtr(SCORES).tolist(), is_bounded=False)
        self._order = Order(settings, request)

    @contextmanager
    def on(self, scene: int, grid: Grid) -> Iterator[SceneLabels]:
        with Raster(self._scenes[scene].path) as raster:
            task = Task(raster, self._order)
            if task.outputs.graph.footprint.zoom > 1:
                raise Refusal(
                    f"{self.name} gives finer pixels than it takes, and cannot be distilled."
                )
            if task.scene.samples:
                check_units(task.scene, task.scene.sample_pixels())
            tiles = task.plan()
            chosen = task.choose_backend(tiles, Feedback())

            def labels(window: Window) -> Samples | None:
                layers = task.arrays(tiles, chosen, window)
                mean, count = layers[roles.MEAN.name], self.variances
                epistemic = layers.get(roles.EPISTEMIC.name, 0 * mean)
                total = np.concatenate(
                    [layers.get(roles.VARIANCE.name, mean[:0]), epistemic[count:]]
                )
                knots = normal_knots(mean, total).swapaxes(0, 1)
                if count:
                    knots[:count] = layers[roles.QUANTILES.name].reshape(
                        count, KNOTS, *mean.shape[1:]
                    )
                moments = np.stack([mean, np.sqrt(total), epistemic / np.maximum(total, 1e-30)], 1)
                return samples_of(np.concatenate([moments, knots], 1).reshape(-1, *mean.shape[1:]))

            yield labels

    def summarise(self, feedback: Feedback) -> None:
        """There is nothing to count."""
