"""A job's labels, of whichever kind."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from ...jobs.labels import Labelled
from ...models.card import Target
from ..feedback import Feedback
from ..rasters.grid import Grid
from .features import FeatureLabels
from .pairing import Located
from .rasters import RasterLabels
from .samples import SceneLabels


class Truth(Protocol):
    name: str
    files: list[str]
    targets: list[Target]

    def on(self, scene: int, grid: Grid) -> AbstractContextManager[SceneLabels]:
        """The labels of the scene with that index, on this grid."""

    def summarise(self, feedback: Feedback) -> None:
        """Log what was counted while the labels were read."""


def open_truth(job: Labelled, scenes: Sequence[Located], feedback: Feedback) -> Truth:
    return FeatureLabels(job) if job.points else RasterLabels(job, scenes, feedback)
