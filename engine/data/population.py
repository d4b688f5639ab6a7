"""The ground that a sample stands for: a map's pixels that have a value and lie in the mask."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TypeVar

import numpy as np
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ..io.masks import RasterMask
from ..io.rasters.chunks import CHUNK
from ..io.rasters.grid import sample_windows, split
from ..io.rasters.ground import Ground
from ..io.rasters.legends import holds_classes
from ..io.rasters.reading import Content, Raster
from ..io.tags import Tags
from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.names import counted
from ..support.threads import Pipeline, cores

Result = TypeVar("Result")

_MOST_PLAIN_CLASSES = 50

_LEAST_MASK_SHARE = 0.5
"""A pixel is drawn and counted as a whole, if the mask keeps at least this share of it."""

STRATUM, STRATUM_AREA, PURPOSE = "stratum", "stratum_area", "purpose"
"""The fields in which a sample carries its design. The area is in m², or in pixels without a CRS."""


class Population:
    """One band of an open map, with its mask."""

    def __init__(
        self,
        path: str,
        band: int,
        mask: str | None,
        mask_values: Sequence[float] | None,
        stack: ExitStack,
    ) -> None:
        self.raster = stack.enter_context(Raster(path))
        self.name, self.grid, self.files = self.raster.name, self.raster.grid, self.raster.files
        if band > self.raster.count:
            raise Refusal(
                f"{self.name} has {counted(self.raster.count, 'band')}, so BAND cannot be {band}."
            )
        self.raster.select([self.raster.bands[band - 1]])
        self.ground = Ground(self.grid)
        self._mask = None
        if mask:
            mask_raster = stack.enter_context(Raster(mask, Content.CODES))
            self._mask = RasterMask(mask_raster, mask_values, self.grid)
            self.files += mask_raster.files

    def has_classes(self, kind: str) -> bool:
        """Return whether the map holds classes. `kind` is the user's KIND."""
        raster = self.raster
        if kind != "auto" or holds_classes(raster.dataset, raster.bands[0]):
            return kind != "numbers"
        if raster.units[0] or Tags.of(raster).role:
            return False
        values = np.concatenate(
            [raster.read(window).ravel() for window in sample_windows(self.grid)]
        )
        distinct = np.unique(values[~np.isnan(values)])
        if not len(distinct):
            return raster.is_unscaled(raster.bands[0])
        return len(distinct) <= _MOST_PLAIN_CLASSES and bool(
            ((distinct % 1 == 0) & (distinct >= 0)).all()
        )

    def read(self, window: Window) -> Floats:
        """Return the map's values in a window, with NaN outside the population."""
        values: Floats = self.raster.read(window, float)[0]
        if self._mask:
            values[self._mask(window) < _LEAST_MASK_SHARE] = np.nan
        return values

    def sweep(self, work: Callable[[Window], Result], feedback: Feedback) -> Iterator[Result]:
        """Yield what `work` makes of each window of the map. It runs on all cores."""
        windows = list(split(self.grid.window, 4 * CHUNK, 2 * CHUNK))
        with Pipeline() as pipeline:
            for done, result in enumerate(pipeline.map(work, windows, cores()), 1):
                yield result
                feedback.progress(done / len(windows))

    def empty(self) -> Refusal:
        where = " inside the mask" if self._mask else ""
        return Refusal(
            f"{self.name} has no pixel with a value{where}; check its nodata value and the mask."
        )
