"""Resample a raster onto another grid while it is read."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.warp import reproject
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ...support.arrays import Floats
from .grid import Grid, grown, overlap, split, within
from .reading import BandSource
from .sources import read_around

_MAX_VALUES = 8 << 20
"""A window is resampled in pieces that each need about this many values of the source, at most."""

_PLACEHOLDER_CRS = CRS.from_wkt('LOCAL_CS["plain"]')
"""The CRS that GDAL's warper gets when the CRS does not change, because it always needs one."""


class Resampled:
    """A source of bands that reads `source` and resamples it onto `grid`.

    If the source's pixels are finer, they are averaged, and valid ones must cover at least half of
    the new pixel. If they are coarser, they are enlarged by the method `enlarge`. If `method` is
    given, it is used in both cases.

    The bands at the positions `coded` hold classes or categories. They take the majority of finer
    pixels, and the nearest of coarser ones.
    """

    def __init__(
        self,
        source: BandSource,
        grid: Grid,
        enlarge: Resampling = Resampling.bilinear,
        method: Resampling | None = None,
        coded: Sequence[int] = (),
    ) -> None:
        self._coded = list(coded)
        self.source, self.grid, self.count = source, grid, source.count
        self.ratio = _pixel_ratio(source.grid, grid)
        """How many of the source's pixels lie along one side of a new pixel."""
        default = Resampling.average if self.ratio > 1.001 else enlarge
        self._method = default if method is None else method
        self._changes_crs = bool(grid.crs and source.grid.crs and grid.crs != source.grid.crs)

    def read(self, window: Window) -> Floats:
        """Return a window of the new grid as an array of (band, row, column)."""
        values = np.full((self.count, window.height, window.width), np.nan, np.float32)
        side = max(1, int(math.sqrt(_MAX_VALUES / self.count) / max(1, self.ratio)))
        turn = self.source.grid.columns_per_turn
        if turn and self.grid.columns_per_turn:  # A piece must not go far round the Earth.
            side = max(1, min(side, int(turn / 4 / self.ratio)))
        inside = overlap(window, self.grid.window)
        if not inside:
            return values
        for piece in split(inside, side, side):
            if needed := self._needed(piece):
                values[within(piece, window)] = self._resample(needed, piece)
        return values

    def _needed(self, piece: Window) -> Window | None:
        """Return the window of the source that a piece of the new grid is made from, if any."""
        source_grid = self.source.grid
        margin = 3 * math.ceil(self.ratio)
        available = source_grid.window
        needed = self.grid.window_in(source_grid, piece)
        if needed and source_grid.circles_the_earth:
            turn = round(source_grid.columns_per_turn or 0)
            available = Window(-turn, 0, 3 * turn, source_grid.height)
            if self._changes_crs and needed.width + 2 * margin >= turn:
                # Near a pole all longitudes are needed. GDAL then counts them from 180° west.
                west = math.floor((~source_grid.transform @ (-180, 0))[0])
                needed = Window(west, needed.row_off, turn + 1, needed.height)
        if not (needed and overlap(needed, available)):
            return None
        return overlap(grown(needed, margin), grown(available, margin))

    def _in_own_longitudes(self, source_window: Window, piece: Window) -> Window:
        """Return the source's window, moved by whole turns to where GDAL looks for the piece."""
        turn = self.source.grid.columns_per_turn
        if not turn or (self._changes_crs and source_window.width >= turn):
            return source_window
        column, row = piece.col_off + piece.width / 2, piece.row_off + piece.height / 2
        [middle], _ = self.grid.pixels_in(self.source.grid, np.array([column]), np.array([row]))
        turns = (middle - source_window.col_off - source_window.width / 2) / turn
        shift = turn * round(turns) if math.isfinite(turns) else 0
        return Window(source_window.col_off + shift, *source_window.flatten()[1:])

    def _resample(self, source_window: Window, target_window: Window) -> Floats:
        """Read a window of the source, and return it resampled onto a window of the new grid.

        Missing pixels get no weight. For that, the values and the mask of valid pixels are
        resampled in the same way, and the first result is divided by the second.
        """
        place = self._in_own_longitudes(source_window, target_window)

        def warp(array: Floats, method: Resampling, nodata: float | None = None) -> Floats:
            result = np.zeros((len(array), target_window.height, target_window.width), np.float32)
            reproject(
                array,
                result,
                src_transform=_window_transform(self.source.grid, place),
                dst_transform=_window_transform(self.grid, target_window),
                src_crs=self.source.grid.crs if self._changes_crs else _PLACEHOLDER_CRS,
                dst_crs=self.grid.crs if self._changes_crs else _PLACEHOLDER_CRS,
                resampling=method,
                src_nodata=nodata,
            )
            return result

        values = read_around(self.source.grid, self.source.read, source_window)
        missing = np.isnan(values)
        codes = values[self._coded]
        values[missing] = 0
        bands_share_mask = (missing == missing[0]).all()
        valid = (~missing[:1] if bands_share_mask else ~missing).astype(np.float32)
        weight = warp(valid, self._method)
        cover = weight if self._method == Resampling.average else warp(valid, Resampling.nearest)
        result = warp(values, self._method) / np.where(cover >= 0.5 - 1e-4, weight, np.nan)
        if self._coded:
            method = Resampling.mode if self.ratio > 1.001 else Resampling.nearest
            is_missing = np.isnan(result[self._coded])
            result[self._coded] = np.where(is_missing, np.nan, warp(codes, method, np.nan))
        return result


def _window_transform(grid: Grid, window: Window) -> Affine:
    """Return the affine transform of a window of the grid, for rasterio's `reproject`."""
    transform = grid.transform @ Affine.translation(window.col_off, window.row_off)
    # rasterio treats the identity, flipped or not, as a missing transform. A tiny shift avoids it.
    if abs(transform.c) + abs(transform.f) < 1e-5:
        return transform @ Affine.translation(1e-4, 1e-4)
    return transform


def _pixel_ratio(source: Grid, target: Grid) -> float:
    """Return the side of a target pixel in source pixels, at the middle of the grids' overlap."""
    source_extent = source.window_in(target, source.window)
    shared = (source_extent and overlap(source_extent, target.window)) or target.window
    x, y = shared.col_off + shared.width / 2, shared.row_off + shared.height / 2
    columns, rows = target.pixels_in(source, np.array([x, x + 1, x]), np.array([y, y, y + 1]))
    with np.errstate(invalid="ignore"):
        if turn := source.columns_per_turn:
            columns = np.unwrap(columns, period=turn)
        ratio = float(np.hypot(columns[1:] - columns[0], rows[1:] - rows[0]).max())
    return ratio if math.isfinite(ratio) else 1


def aligned(
    source: BandSource,
    grid: Grid,
    name: str,
    enlarge: Resampling = Resampling.nearest,
    method: Resampling | None = None,
    coded: Sequence[int] = (),
) -> BandSource:
    """Return the source on a scene's grid, resampled if necessary. Messages call it `name`.

    If the source or the scene is not georeferenced, both are assumed to show the same ground. They
    must then have the same ratio of width to height.
    """
    source_grid = source.grid
    width, height = source_grid.width, source_grid.height
    if source_grid.transform.is_identity or grid.transform.is_identity:
        if (width, height) == (grid.width, grid.height):
            return source
        if width * grid.height != height * grid.width:
            raise Refusal(
                f"{name} has {width} × {height} pixels and its scene {grid.width} × "
                f"{grid.height}, and one of them is not georeferenced; georeference both, or "
                "save them on one grid."
            )
        grid = source_grid.scaled(width / grid.width, height / grid.height)
    if source_grid.difference(grid) is None:
        return source
    return Resampled(source, grid, enlarge, method, coded)
