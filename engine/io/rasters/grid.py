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


@dataclass(frozen=True)
class Grid:
    width: int
    height: int
    transform: Affine
    crs: CRS | None
    gcps: tuple[GroundControlPoint, ...] = ()
    gcp_crs: CRS | None = None
    rpcs: RPC | None = None

    @classmethod
    def of(cls, dataset: Any) -> Grid:
        gcps, gcp_crs = dataset.gcps
        size = dataset.width, dataset.height
        return cls(
            *size, dataset.transform, dataset.crs or None, tuple(gcps), gcp_crs, dataset.rpcs
        )

    @property
    def window(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """A pixel's width and height in metres, or None without a CRS.

        These are the CRS's nominal metres. A degree counts as at the equator, so one grid in
        degrees has one pixel size wherever it is.
        """
        if self.crs is None or self.transform.is_identity:
            return None
        metres = self.crs.units_factor[1] * (EARTH_RADIUS if self.crs.is_geographic else 1)
        t = self.transform
        return math.hypot(t.a, t.d) * metres, math.hypot(t.b, t.e) * metres

    def scaled(self, x: float, y: float) -> Grid:
        """The grid over the same ground whose pixels are `x` times as wide and `y` as high."""
        size = max(1, round(self.width / x)), max(1, round(self.height / y))
        return self._moved(Affine.scale(x, y), *size)

    def cropped(self, window: Window) -> Grid:
        corner = Affine.translation(window.col_off, window.row_off)
        return self if window == self.window else self._moved(corner, window.width, window.height)

    def _moved(self, change: Affine, width: int, height: int) -> Grid:
        """The grid whose pixel coordinates `change` turns into this one's."""
        x, _, left, _, y, top = change[:6]
        rpcs = self.rpcs and RPC(
            **self.rpcs.to_dict()
            | {
                "samp_off": (self.rpcs.samp_off + 0.5 - left) / x - 0.5,
                "samp_scale": self.rpcs.samp_scale / x,
                "line_off": (self.rpcs.line_off + 0.5 - top) / y - 0.5,
                "line_scale": self.rpcs.line_scale / y,
            }
        )
        gcps = tuple(
            GroundControlPoint((p.row - top) / y, (p.col - left) / x, p.x, p.y, p.z, p.id)
            for p in self.gcps
        )
        by_points = self.transform.is_identity and (gcps or rpcs)
        transform = self.transform if by_points else self.transform @ change
        return Grid(width, height, transform, self.crs, gcps, self.gcp_crs, rpcs)

    def difference(self, other: Grid) -> str | None:
        """In what the other grid differs from this one, if it does."""
        if (self.width, self.height) != (other.width, other.height):
            return f"size ({other.width} × {other.height}, not {self.width} × {self.height})"
        if self.crs != other.crs:
            return "CRS"
        corners = (0, 0), (self.width, 0), (0, self.height)
        to_own = ~self.transform @ other.transform
        if any(math.dist(to_own @ corner, corner) > 0.01 for corner in corners):
            return "position or pixel size"
        own, others = ([(p.row, p.col, p.x, p.y) for p in grid.gcps] for grid in (self, other))
        return "ground control points" if own != others else None

    def pixels_in(self, other: Grid, columns: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """Where these pixel coordinates are in the other grid's; infinite where they are nowhere."""
        x, y = self.transform @ (columns, rows)
        if self.crs and other.crs and self.crs != other.crs:
            x, y = transform_points(self.crs, other.crs, x, y)
        with np.errstate(invalid="ignore"):
            columns, rows = ~other.transform @ (x, y)
        return columns, rows

    def window_in(self, other: Grid, window: Window) -> Window | None:
        """The window of the other grid that holds this one's; it may reach beyond that grid."""
        steps = np.linspace(0, 1, 9)
        mesh = np.meshgrid(
            window.col_off + steps * window.width, window.row_off + steps * window.height
        )
        points = np.array(self.pixels_in(other, *(axis.ravel() for axis in mesh)))
        points = points[:, np.isfinite(points).all(axis=0)].round(6)
        if not points.size:
            return None
        left, top = map(math.floor, points.min(axis=1))
        right, bottom = map(math.ceil, points.max(axis=1))
        return Window(left, top, right - left, bottom - top)


def transform_points(source: CRS, target: CRS, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Coordinates in another CRS; infinite where that CRS does not reach."""
    try:
        x, y = np.array(warp.transform(source, target, x, y))
    except CPLE_BaseError:  # rasterio gives up on all points when one fails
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
    """What two windows share, if anything."""
    left, top = max(first.col_off, second.col_off), max(first.row_off, second.row_off)
    right = min(first.col_off + first.width, second.col_off + second.width)
    bottom = min(first.row_off + first.height, second.row_off + second.height)
    return Window(left, top, right - left, bottom - top) if right > left and bottom > top else None


def grown(window: Window, margin: int) -> Window:
    left, top, width, height = window.flatten()
    return Window(left - margin, top - margin, width + 2 * margin, height + 2 * margin)


def relative(inner: Window, outer: Window) -> Window:
    """`inner`, counted from the corner of `outer`."""
    top, left = inner.row_off - outer.row_off, inner.col_off - outer.col_off
    return Window(left, top, inner.width, inner.height)


def within(inner: Window, outer: Window) -> tuple[Any, slice, slice]:
    """The index of `inner` in an array that holds `outer` on its last two axes."""
    (top, bottom), (left, right) = relative(inner, outer).toranges()
    return ..., slice(top, bottom), slice(left, right)


def split(window: Window, width: int, height: int) -> Iterator[Window]:
    """The parts of a window, row by row, cut at the multiples of `width` and `height`."""
    left, top = window.col_off, window.row_off
    right, bottom = left + window.width, top + window.height
    for y in range(top - top % height, bottom, height):
        for x in range(left - left % width, right, width):
            x0, y0 = max(x, left), max(y, top)
            yield Window(x0, y0, min(x + width, right) - x0, min(y + height, bottom) - y0)
