"""One interface to a job's labels, whether they are rasters, points or plots."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from ....jobs.errors import Refusal
from ....models.format.card import Target
from ...io.rasters.grid import Grid
from ...io.tables.fields import holds_words, texts_of
from ...io.tables.missing import measurements
from ...io.tables.table import Table
from ...support.arrays import Floats
from ...support.feedback import Feedback
from ..pairing import Located
from .features import FeatureLabels, read_features
from .rasters import RasterLabels
from .samples import SceneLabels
from .settings import LabelSettings


class Truth(Protocol):
    """A source of labels, which can be read on the grid of any of the job's scenes."""

    name: str
    """What messages call the labels."""
    files: list[str]
    """The files that the labels are read from."""
    targets: list[Target]

    def on(self, scene: int, grid: Grid) -> AbstractContextManager[SceneLabels]:
        """Open the labels of the scene with this index, to be read in windows of this grid."""

    def side_on(self, scene: int, grid: Grid) -> float | None:
        """Return the usual side of a label in this grid's pixels, or None if the scene has none."""

    def hashes(self) -> list[str]:
        """Return a hash of each label raster or field, which is the same for every copy of it."""

    def summarise(self, feedback: Feedback) -> None:
        """Log what was counted while the labels were read."""


def _numbers(features: Table, field: str) -> Floats:
    if holds_words(column := features.columns[features.field(field)]):
        example = next(filter(None, texts_of(column)))
        raise Refusal(
            f"{field} in {features.name} holds text, such as {example!r}. For classes, use "
            "“Train a classifier” (classtrain) and “Score a class map” (classevaluate)."
        )
    return measurements(features, field)


def open_truth(settings: LabelSettings, scenes: Sequence[Located], feedback: Feedback) -> Truth:
    """Return the points or plots that the settings name, or else the label rasters."""
    if settings.points:
        features = read_features(settings, [scene.grid for scene in scenes])
        values = np.array([_numbers(features, name) for name in settings.field])
        return FeatureLabels(features, settings.field, values)
    return RasterLabels(settings, scenes, feedback)
