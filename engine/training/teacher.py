"""The teacher in a distillation: an ensemble, whose predictions are the student's labels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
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
from ..io.rasters.reading import Content, Raster
from ..prediction.ensemble import open_ensemble
from ..prediction.ranges import check_units
from ..prediction.settings import PredictionSettings
from ..prediction.task import Order, Task
from ..support.arrays import Floats
from ..support.feedback import Feedback

MEAN, SD, EPISTEMIC_SHARE, FIRST_KNOT = range(4)
"""The order of one target's label channels.

They are the mean, the total standard deviation, the epistemic share of the variance, and the knots.
"""

CHANNELS_PER_TARGET = FIRST_KNOT + KNOTS


class Teacher:
    """The `Truth` of a student: its labels are what an ensemble predicts."""

    def __init__(self, settings: PredictionSettings, scenes: Sequence[Located]) -> None:
        self._scenes = scenes
        with Raster(scenes[0].path) as first:
            ensemble = open_ensemble(settings.models, len(settings.bands or first.bands))
        self.ensemble = ensemble
        self.variance_count = variance_count(ensemble.models)
        """How many targets have a variance. They come first."""
        self.card = ensemble.models[0].card
        for model in ensemble.models:
            if [band.name for band in model.card.bands] != [band.name for band in self.card.bands]:
                raise Refusal(
                    f"{model.name} and {ensemble.models[0].name} take different bands; "
                    "distil each of them separately."
                )
        self.name = ensemble.name
        self.files = ensemble.files
        self.targets = [Target()] * (CHANNELS_PER_TARGET * len(self.card.targets))
        """One unnamed target for each label channel, since the chips store one value per target."""
        wanted = [roles.MEAN.name]
        if ensemble.members > 1:
            wanted.append(roles.EPISTEMIC.name)
        if self.variance_count:
            wanted += [roles.VARIANCE.name, roles.QUANTILES.name]
        # The quantiles at these levels are the knots of the whole ensemble.
        request = RegressionRequest(wanted, levels=ndtr(SCORES).tolist(), is_plain=True)
        self._order = Order(settings, request, at_every_pixel=True)

    @contextmanager
    def on(self, scene: int, grid: Grid) -> Iterator[SceneLabels]:
        """Open a scene, and yield a function that predicts the labels in any window of it."""
        with Raster(self._scenes[scene].path, Content.PREDICTORS) as raster:
            task = Task(raster, self._order)
            if task.outputs.graph.footprint.zoom > 1:
                raise Refusal(
                    f"{self.name} makes a map with finer pixels than its input, so it cannot be "
                    "distilled. Predict with it as it is."
                )
            if task.scene.samples:
                check_units(task.scene, task.scene.sample_pixels())
            tiles = task.plan()
            backend = task.choose_backend(tiles, Feedback())

            def labels(window: Window) -> Samples | None:
                return samples_of(self._label_channels(task.arrays(tiles, backend, window)))

            yield labels

    def _label_channels(self, layers: Mapping[str, Floats]) -> Floats:
        """Turn the ensemble's layers into the student's labels, as (channel, row, column).

        A target without a variance has only its epistemic spread, and normal knots of that width.
        """
        count = self.variance_count
        mean = layers[roles.MEAN.name]
        size = mean.shape[1:]
        # One member has no epistemic variance. The product keeps the NaN of missing pixels.
        epistemic = layers.get(roles.EPISTEMIC.name, 0 * mean)
        variance = np.concatenate([layers.get(roles.VARIANCE.name, mean[:0]), epistemic[count:]])
        knots = normal_knots(mean, variance).swapaxes(0, 1)
        if count:
            knots[:count] = layers[roles.QUANTILES.name].reshape(count, KNOTS, *size)
        epistemic_share = epistemic / np.maximum(variance, 1e-30)
        moments = np.stack([mean, np.sqrt(variance), epistemic_share], 1)
        return np.concatenate([moments, knots], 1).reshape(-1, *size)

    def side_on(self, scene: int, grid: Grid) -> float | None:
        """Return 1, because the teacher labels every pixel."""
        return 1

    def hashes(self) -> list[str]:
        """Return none, because these labels are in no file."""
        return []

    def summarise(self, feedback: Feedback) -> None:
        """Log nothing, because a teacher counts nothing while it predicts."""
