"""One interface to a job's labels, whether they are rasters, points or plots."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from ....models.format.card import Target
from ...io.rasters.grid import Grid
from ...support.feedback import Feedback
from ..pairing import Located
from .features import FeatureLabels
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


def open_truth(settings: LabelSettings, scenes: Sequence[Located], feedback: Feedback) -> Truth:
    """Return the points or plots that the settings name, or else the label rasters."""
    if settings.points:
        return FeatureLabels(settings, [scene.grid for scene in scenes])
    return RasterLabels(settings, scenes, feedback)
