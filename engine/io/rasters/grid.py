"""A grid: how many pixels a raster has, and where they are."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.windows import Window

from ...support.arrays import Floats

EARTH_RADIUS = 6_378_137.0
"""The radius of the WGS 84 ellipsoid at the equator, in metres."""

_TOLERANCE_PIXELS = 0.01
"""Two grids have the same position if their corners are at most this far apart."""

_SAMPLE_SIDE = 64
_SAMPLES_ACROSS = 5
"""A sample of a raster is a mesh of squares, with this many along each side."""


@dataclass(frozen=True)
class Grid:
    """A raster's size in pixels, and its georeferencing.

    A raster without a map grid has the identity as its transform. It may still be located by
    ground control points (`gcps`) or by rational polynomial coefficients (`rpcs`).
    """

    width: int
    height: int
    transform: Affine
    crs: CRS | None
    gcps: tuple[GroundControlPoint, ...] = ()
    gcp_crs: CRS | None = None
    rpcs: RPC | None = None

    @classmethod
    def of(cls, dataset: Any) -> Grid:
        """Return the grid of a rasterio dataset."""
        gcps, gcp_crs = dataset.gcps
        size = dataset.width, dataset.height
        return cls(
            *size, dataset.transform, dataset.crs or None, tuple(gcps), gcp_crs, dataset.rpcs
        )

    @property
    def window(self) -> Window:
        """The window that covers the whole grid."""
        return Window(0, 0, self.width, self.height)

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """A pixel's width and height in metres, or None without a CRS.

        These are the CRS's nominal metres. A degree counts as at the equator, so one grid in
        degrees has one pixel size wherever it is.
        """
        if self.crs is None or self.transform.is_identity:
            return None
        metres_per_unit = self.crs.units_factor[1]
        if self.crs.is_geographic:  # The factor of a geographic CRS converts to radians.
            metres_per_unit *= EARTH_RADIUS
        t = self.transform
        return math.hypot(t.a, t.d) * metres_per_unit, math.hypot(t.b, t.e) * metres_per_unit

    @property
    def columns_per_turn(self) -> float | None:
        """How many columns make 360° of longitude, or None if the columns are not meridians."""
        if self.crs is None or not self.crs.is_geographic or self.transform.b or self.transform.d:
            return None
        return float(2 * math.pi / self.crs.units_factor[1] / abs(self.transform.a))

    @property
    def circles_the_earth(self) -> bool:
        """Whether the grid's first column is the neighbour of its last one."""
        turn = self.columns_per_turn
        return turn is not None and abs(turn - round(turn)) < 0.1 and 0 < round(turn) <= self.width

    def scaled(self, x: float, y: float) -> Grid:
        """Return a grid over the same ground, with pixels `x` times as wide and `y` as high."""
        size = max(1, round(self.width / x)), max(1, round(self.height / y))
        return self._transformed(Affine.scale(x, y), *size)

    def cropped(self, window: Window) -> Grid:
        """Return the grid of a window."""
        if window == self.window:
            return self
        corner = Affine.translation(window.col_off, window.row_off)
        return self._transformed(corner, window.width, window.height)

    def _transformed(self, change: Affine, width: int, height: int) -> Grid:
        """Return a scaled or shifted grid. `change` maps its pixel coordinates to this grid's."""
        x_scale, _, left, _, y_scale, top = change[:6]
        rpcs = self.rpcs
        if rpcs:
            changed = {
                "samp_off": (rpcs.samp_off + 0.5 - left) / x_scale - 0.5,
                "samp_scale": rpcs.samp_scale / x_scale,
                "line_off": (rpcs.line_off + 0.5 - top) / y_scale - 0.5,
                "line_scale": rpcs.line_scale / y_scale,
            }
            rpcs = RPC(**(rpcs.to_dict() | changed))
        gcps = tuple(
            GroundControlPoint(
                (gcp.row - top) / y_scale, (gcp.col - left) / x_scale, gcp.x, gcp.y, gcp.z, gcp.id
            )
            for gcp in self.gcps
        )
        has_only_gcps_or_rpcs = self.transform.is_identity and (gcps or rpcs)
        transform = self.transform if has_only_gcps_or_rpcs else self.transform @ change
        return Grid(width, height, transform, self.crs, gcps, self.gcp_crs, rpcs)

    def difference(self, other: Grid) -> str | None:
        """Return what differs in the other grid, in words for a message, or None if nothing."""
        if (self.width, self.height) != (other.width, other.height):
            return f"size ({other.width} × {other.height}, not {self.width} × {self.height})"
        if self.crs != other.crs:
            return "CRS"
        corners = (0, 0), (self.width, 0), (0, self.height)
        from_other = ~self.transform @ other.transform
        if any(math.dist(from_other @ corner, corner) > _TOLERANCE_PIXELS for corner in corners):
            return "position or pixel size"
        gcps = [(gcp.row, gcp.col, gcp.x, gcp.y) for gcp in self.gcps]
        other_gcps = [(gcp.row, gcp.col, gcp.x, gcp.y) for gcp in other.gcps]
        return "ground control points" if gcps != other_gcps else None

    def pixels_in(self, other: Grid, columns: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """Convert pixel coordinates of this grid to columns and rows of the other grid.

        The result is not finite for a point that cannot be transformed into the other CRS.
        """
        x, y = self.transform @ (columns, rows)
        if self.crs and other.crs and self.crs != other.crs:
            x, y = transform_points(self.crs, other.crs, x, y)
        with np.errstate(invalid="ignore"):
            columns, rows = ~other.transform @ (x, y)
        return columns, rows

    def window_in(self, other: Grid, window: Window) -> Window | None:
        """Return the window of the other grid that contains a window of this grid.

        The result may reach beyond the other grid. It is None if no point of the window can be
        transformed into the other CRS. If the other grid is in degrees, the result stays in one
        piece across 180°, and is counted in the longitudes that are nearest to that grid.
        """
        steps = np.linspace(0, 1, 9)
        mesh = np.meshgrid(
            window.col_off + steps * window.width, window.row_off + steps * window.height
        )
        points = np.array(self.pixels_in(other, *(axis.ravel() for axis in mesh)))
        points = points[:, np.isfinite(points).all(axis=0)].round(6)
        if not points.size:
            return None
        if turn := other.columns_per_turn:
            if self.crs != other.crs:
                points[0] = _joined(points[0], turn)
            middle = (points[0].min() + points[0].max()) / 2
            points[0] = (points[0] - turn * round((middle - other.width / 2) / turn)).round(6)
        left, top = map(math.floor, points.min(axis=1))
        right, bottom = map(math.ceil, points.max(axis=1))
        return Window(left, top, right - left, bottom - top)


def _joined(columns: Floats, turn: float) -> Floats:
    """Shift columns by whole turns around the Earth, so that they lie as close together as they can.

    Columns that leave no wide gap go all the way round. They are spread over one whole turn.
    """
    around = np.sort(columns % turn)
    gaps = np.diff(around, append=around[0] + turn)
    if gaps.max() < turn / 7:
        return np.linspace(0, turn, len(columns))
    middle_of_gap = around[gaps.argmax()] + gaps.max() / 2
    joined: Floats = (columns - middle_of_gap) % turn + middle_of_gap
    return joined


def transform_points(source: CRS, target: CRS, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the coordinates in the target CRS. They are infinite where that CRS does not reach."""
    try:
        x, y = np.array(warp.transform(source, target, x, y))
    except CPLE_BaseError:  # rasterio gives up on all points when one fails, so try each half.
        if len(x) == 1:
            return np.full(1, np.inf), np.full(1, np.inf)
        half = len(x) // 2
        parts = [
            transform_points(source, target, x[part], y[part])
            for part in (slice(half), slice(half, None))
        ]
        x, y = np.concatenate(parts, axis=1)
    return x, y


def overlap(first: Window, second: Window) -> Window | None:
    """Return the intersection of two windows, or None if they do not overlap."""
    left, top = max(first.col_off, second.col_off), max(first.row_off, second.row_off)
    right = min(first.col_off + first.width, second.col_off + second.width)
    bottom = min(first.row_off + first.height, second.row_off + second.height)
    return Window(left, top, right - left, bottom - top) if right > left and bottom > top else None


def grown(window: Window, margin: int) -> Window:
    """Return the window with `margin` pixels added on every side."""
    left, top, width, height = window.flatten()
    return Window(left - margin, top - margin, width + 2 * margin, height + 2 * margin)


def relative(inner: Window, outer: Window) -> Window:
    """Return `inner` with its offsets counted from the top left corner of `outer`."""
    top, left = inner.row_off - outer.row_off, inner.col_off - outer.col_off
    return Window(left, top, inner.width, inner.height)


def within(inner: Window, outer: Window) -> tuple[Any, slice, slice]:
    """Return the index that selects `inner` from an array whose last two axes cover `outer`."""
    top, left = inner.row_off - outer.row_off, inner.col_off - outer.col_off
    return ..., slice(top, top + inner.height), slice(left, left + inner.width)


def split(window: Window, width: int, height: int) -> Iterator[Window]:
    """Yield the pieces of a window, row by row, cut at the multiples of `width` and `height`."""
    left, top = window.col_off, window.row_off
    right, bottom = left + window.width, top + window.height
    for y in range(top - top % height, bottom, height):
        for x in range(left - left % width, right, width):
            x0, y0 = max(x, left), max(y, top)
            yield Window(x0, y0, min(x + width, right) - x0, min(y + height, bottom) - y0)


def sample_windows(grid: Grid) -> list[Window]:
    """Return squares from all over a grid, its edges included. A small grid is taken whole."""

    def spans(size: int) -> list[tuple[int, int]]:
        if size <= _SAMPLES_ACROSS * _SAMPLE_SIDE:
            return [(0, size)]
        starts = np.linspace(0, size - _SAMPLE_SIDE, _SAMPLES_ACROSS)
        return [(int(start), _SAMPLE_SIDE) for start in starts]

    return [
        Window(left, top, width, height)
        for top, height in spans(grid.height)
        for left, width in spans(grid.width)
    ]
