"""A mask, such as forest only: the share of each of a map's pixels that counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from rasterio.windows import Window, union

from ...jobs.errors import Refusal
from ..support.arrays import Floats
from .rasters.grid import Grid, grown, overlap, relative
from .rasters.reading import Raster
from .rasters.resampling import aligned

Shares = Callable[[Window], Floats]
"""A function that returns the share of each pixel in a window that counts, from 0 to 1."""


class _Kept:
    """A mask raster that reads as 1 where it keeps the ground, and as 0 everywhere else."""

    count = 1

    def __init__(self, raster: Raster, values: Sequence[float] | None) -> None:
        self._raster, self._values, self.grid = raster, values, raster.grid

    def read(self, window: Window) -> Floats:
        values = self._raster.read(window)[:1]
        is_kept = np.isin(values, self._values) if self._values else np.nan_to_num(values) != 0
        return is_kept.astype(np.float32)


class RasterMask:
    """A mask raster on a map's grid. It may reach beyond the map.

    Its 0 and nodata are left out, or all but the `values` if those are given.
    """

    def __init__(self, raster: Raster, values: Sequence[float] | None, grid: Grid) -> None:
        self.window = grid.window
        """The window of the map's grid outside which nothing counts."""
        if not (grid.transform.is_identity or raster.grid.transform.is_identity):
            extent = raster.grid.window_in(grid, raster.grid.window)
            if extent and not overlap(extent, grid.window):
                raise Refusal(f"The mask {raster.name} lies outside the map; check its CRS.")
            if extent and not grid.circles_the_earth:
                nearby = grown(grid.window, 4 * max(grid.width, grid.height))
                self.window = Window(
                    *map(int, union(grid.window, overlap(extent, nearby)).flatten())
                )
        self._source = aligned(_Kept(raster, values), grid.cropped(self.window), raster.name)

    def __call__(self, window: Window) -> Floats:
        shares: Floats = np.nan_to_num(self._source.read(relative(window, self.window))[0])
        return shares
