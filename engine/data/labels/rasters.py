"""Labels from rasters, such as a lidar survey or a radar composite."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ....models.format.card import Target
from ...io.rasters.grid import Grid
from ...io.rasters.reading import BandSource, Content, Raster
from ...io.rasters.resampling import aligned
from ...support.arrays import Floats
from ...support.feedback import Feedback
from ...support.names import counted
from ..bands import match_bands
from ..pairing import Located, pair
from .samples import Samples, SceneLabels, samples_of
from .settings import LabelSettings

_MOST_LOGGED_SCENES = 100


class _QualityFiltered:
    """A label raster in which labels of too low or unknown quality read as NaN."""

    def __init__(
        self, labels: BandSource, qualities: Sequence[BandSource], min_quality: float
    ) -> None:
        self._labels = labels
        self._qualities = qualities
        self._min_quality = np.float32(min_quality)
        self.grid = labels.grid
        self.count = labels.count

    def read(self, window: Window) -> Floats:
        is_good = [quality.read(window)[0] >= self._min_quality for quality in self._qualities]
        return np.where(np.any(is_good, axis=0), self._labels.read(window), np.nan)


class RasterLabels:
    """The `Truth` in label rasters, with one band for each target."""

    def __init__(
        self, settings: LabelSettings, scenes: Sequence[Located], feedback: Feedback
    ) -> None:
        self._settings = settings
        labels = [Located.of(path) for path in settings.labels]
        qualities = [Located.of(path) for path in settings.quality]
        self.files = [file for raster in labels + qualities for file in raster.files]
        self.name = self._first_name = labels[0].name
        if len(labels) > 1:
            self.name += f" (with {len(labels) - 1} more)"
        self._labels_of_scene = pair(scenes, labels, "LABELS")
        self._qualities_of_label = _pair_qualities(labels, qualities)
        with Raster(labels[0].path) as first:
            self.targets = [
                Target(name, units) for name, units in zip(first.names, first.units, strict=True)
            ]
        _log_pairs(scenes, self._labels_of_scene, feedback)
        used = {label.path for paired in self._labels_of_scene for label in paired}
        if unused := [label.name for label in labels if label.path not in used]:
            if not used:
                raise Refusal(f"{self.name} lies outside every scene; check the CRS of both.")
            feedback.warning(f"These labels lie outside every scene: {', '.join(unused)}.")

    @contextmanager
    def on(self, scene: int, grid: Grid) -> Iterator[SceneLabels]:
        """Open a scene's label rasters, and yield a function that reads any window of this grid."""
        with ExitStack() as stack:
            sources = []
            for label in self._labels_of_scene[scene]:
                raster = stack.enter_context(Raster(label.path))
                self._match_targets(raster)
                qualities = [
                    aligned(
                        stack.enter_context(Raster(quality.path, Content.CODES)),
                        raster.grid,
                        quality.name,
                    )
                    for quality in self._qualities_of_label.get(label.path, ())
                ]
                source: BandSource = raster
                if qualities:
                    source = _QualityFiltered(raster, qualities, self._settings.min_quality)
                sources.append(aligned(source, grid, label.name))
            yield lambda window: _read_samples(sources, window)

    def _match_targets(self, raster: Raster) -> None:
        """Put a label raster's bands in the order of the targets, or refuse it if they differ.

        The first label raster sets the targets. A single band may have any name, such as a date.
        """
        if raster.count != len(self.targets):
            raise Refusal(
                f"{raster.name} has {counted(raster.count, 'band')} and {self._first_name} has "
                f"{len(self.targets)}; give label rasters with one band for each target."
            )
        if raster.count > 1:
            names = [target.name for target in self.targets]
            raster.select(match_bands(raster, names, None, self._first_name))
        for units, target in zip(raster.units, self.targets, strict=True):
            if units and target.units and units != target.units:
                raise Refusal(
                    f"{raster.name} is in {units}, but {self._first_name} is in {target.units}; "
                    "give labels in the same units."
                )

    def summarise(self, feedback: Feedback) -> None:
        """Log nothing. The label rasters were listed when they were paired with the scenes."""


def _pair_qualities(
    labels: Sequence[Located], qualities: Sequence[Located]
) -> dict[str, list[Located]]:
    """Return the quality rasters of each label raster, by the label raster's path."""
    if not qualities:
        return {}
    by_path = {}
    for label, paired in zip(labels, pair(labels, qualities, "QUALITY"), strict=True):
        if not paired:
            raise Refusal(
                f"No raster in QUALITY belongs to {label.name}; give one for each label raster."
            )
        by_path[label.path] = paired
    return by_path


def _log_pairs(
    scenes: Sequence[Located], labels_of_scene: Sequence[Sequence[Located]], feedback: Feedback
) -> None:
    for scene, labels in list(zip(scenes, labels_of_scene, strict=True))[:_MOST_LOGGED_SCENES]:
        if names := ", ".join(label.name for label in labels):
            feedback.info(f"The labels of {scene.name} come from {names}.")
        else:
            feedback.info(f"There are no labels for {scene.name}.")
    if len(scenes) > _MOST_LOGGED_SCENES:
        feedback.info(f"… and {counted(len(scenes) - _MOST_LOGGED_SCENES, 'more scene')}.")


def _read_samples(sources: Sequence[BandSource], window: Window) -> Samples | None:
    """Return the labels in a window. Where label rasters overlap, their values are averaged."""
    if not sources:
        return None
    values = sources[0].read(window)
    if len(sources) > 1:
        stacked = np.array([values, *(source.read(window) for source in sources[1:])])
        counts = (~np.isnan(stacked)).sum(axis=0, dtype=np.float32)
        with np.errstate(invalid="ignore"):
            values = np.nansum(stacked, axis=0) / counts
    return samples_of(values)
