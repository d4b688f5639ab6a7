"""A job's labels, of whichever kind."""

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
    name: str
    files: list[str]
    targets: list[Target]

    def on(self, scene: int, grid: Grid) -> AbstractContextManager[SceneLabels]:
        """The labels of the scene with that index, on this grid."""

    def summarise(self, feedback: Feedback) -> None:
        """Log what was counted while the labels were read."""


def open_truth(settings: LabelSettings, scenes: Sequence[Located], feedback: Feedback) -> Truth:
    return FeatureLabels(settings) if settings.points else RasterLabels(settings, scenes, feedback)
