"""Labels from rasters, such as a lidar survey or a radar composite."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ....models.format.card import Target
from ...io.rasters.grid import Grid
from ...io.rasters.reading import BandSource, Raster
from ...io.rasters.resampling import aligned
from ...support.arrays import Floats
from ...support.feedback import Feedback
from ..bands import match_bands
from ..pairing import Located, pair
from .samples import Samples, SceneLabels, samples_of
from .settings import LabelSettings

_LISTED_PAIRS = 100


class _Trusted:
    """Labels, without those whose quality is too low or unknown."""

    def __init__(self, labels: BandSource, qualities: Sequence[BandSource], least: float) -> None:
        self._labels, self._qualities, self._least = labels, qualities, np.float32(least)
        self.grid, self.count = labels.grid, labels.count

    def read(self, window: Window) -> Floats:
        good = np.any([q.read(window)[0] >= self._least for q in self._qualities], axis=0)
        return np.where(good, self._labels.read(window), np.nan)


class RasterLabels:
    def __init__(
        self, settings: LabelSettings, scenes: Sequence[Located], feedback: Feedback
    ) -> None:
        self._settings = settings
        labels = [Located.of(path) for path in settings.labels]
        qualities = [Located.of(path) for path in settings.quality]
        self.files = [file for raster in labels + qualities for file in raster.files]
        self.name = labels[0].name + f" (with {len(labels) - 1} more)" * (len(labels) > 1)
        self._paired = pair(scenes, labels, "LABELS")
        self._qualities: dict[str, list[Located]] = {}
        for label, own in (
            zip(labels, pair(labels, qualities, "QUALITY"), strict=True) if qualities else ()
        ):
            if not own:
                raise Refusal(f"No raster in QUALITY belongs to {label.name}; give one for each.")
            self._qualities[label.path] = own
        with Raster(labels[0].path) as first:
            self.targets = [Target(*both) for both in zip(first.names, first.units, strict=True)]
        self._first = labels[0].name
        for scene, own in list(zip(scenes, self._paired, strict=True))[:_LISTED_PAIRS]:
            if names := ", ".join(raster.name for raster in own):
                feedback.info(f"The labels of {scene.name} come from {names}.")
            else:
                feedback.info(f"There are no labels for {scene.name}.")
        if len(scenes) > _LISTED_PAIRS:
            feedback.info(f"… and {len(scenes) - _LISTED_PAIRS} more scenes.")
        used = {raster.path for own in self._paired for raster in own}
        if unused := [label.name for label in labels if label.path not in used]:
            if not used:
                raise Refusal(f"{self.name} lies outside every scene; check the CRS of both.")
            feedback.warning(f"These labels lie outside every scene: {', '.join(unused)}.")

    @contextmanager
    def on(self, scene: int, grid: Grid) -> Iterator[SceneLabels]:
        with ExitStack() as stack:
            sources = []
            for label in self._paired[scene]:
                raster = stack.enter_context(Raster(label.path))
                self._match(raster)
                source: BandSource = raster
                if qualities := [
                    aligned(stack.enter_context(Raster(quality.path)), raster.grid, quality.name)
                    for quality in self._qualities.get(label.path, ())
                ]:
                    source = _Trusted(raster, qualities, self._settings.min_quality)
                sources.append(aligned(source, grid, label.name))
            yield lambda window: _samples(sources, window)

    def _match(self, raster: Raster) -> None:
        """Label rasters must agree on their targets. A lone band may have any name, such as a date."""
        if raster.count != len(self.targets):
            raise Refusal(
                f"{raster.name} has {raster.count} bands and {self._first} has "
                f"{len(self.targets)}; give label rasters with one band for each target."
            )
        if raster.count > 1:
            raster.select(match_bands(raster, [t.name for t in self.targets], None, self._first))
        for units, target in zip(raster.units, self.targets, strict=True):
            if units and target.units and units != target.units:
                raise Refusal(
                    f"{raster.name} is in {units} and {self._first} in {target.units}; "
                    "give labels in the same units."
                )

    def summarise(self, feedback: Feedback) -> None:
        """Rasters have said all when they were paired."""


def _samples(sources: Sequence[BandSource], window: Window) -> Samples | None:
    """Where label rasters overlap, their average."""
    if not sources:
        return None
    values = sources[0].read(window)
    if len(sources) > 1:
        every = np.array([values, *(source.read(window) for source in sources[1:])])
        with np.errstate(invalid="ignore"):
            values = np.nansum(every, axis=0) / (~np.isnan(every)).sum(axis=0, dtype=np.float32)
    return samples_of(values)
