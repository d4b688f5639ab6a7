"""Bring arrays whose cells have their own coordinates onto a regular, north-up grid.

Each new pixel takes the value of the nearest cell, so no value is changed.
"""

from __future__ import annotations

import math

import numpy as np
from affine import Affine

from ....jobs.errors import Refusal
from ...support.arrays import Floats, Integers

_TOLERANCE_CELLS = 0.25
"""An axis is regular if no coordinate is further than this from where even steps would put it."""

_MOST_REFINEMENT = 2
"""An uneven axis gets at most this many times as many even steps as it has cells."""

_PIXELS_PER_CELL = 1.5
"""A turned cell is sure to hold a pixel's centre if its side is √2 pixels or more."""

_REACH_CELLS = 0.72
"""No place in a cell is further from the cell's centre than this share of its longer side."""


def is_regular(coordinates: Floats) -> bool:
    even, step = np.linspace(coordinates[0], coordinates[-1], len(coordinates), retstep=True)
    return bool(np.abs(coordinates - even).max() <= _TOLERANCE_CELLS * abs(step))


def _even_axis(coordinates: Floats) -> tuple[Integers, float, float]:
    """Return the nearest cell for each of even, rising steps, the first edge, and the step."""
    order = np.argsort(coordinates)
    rising = coordinates[order]
    if is_regular(rising):
        step = float(np.ptp(rising)) / (len(rising) - 1)
        return order, rising[0] - step / 2, step
    gaps = np.diff(rising)
    start, end = rising[0] - gaps[0] / 2, rising[-1] + gaps[-1] / 2
    count = min(math.ceil((end - start) / gaps.min()), _MOST_REFINEMENT * len(rising))
    step = (end - start) / count
    centres = start + (np.arange(count) + 0.5) * step
    return order[np.searchsorted(rising[:-1] + gaps / 2, centres)], start, step


def north_up(values: Floats, x: Floats, y: Floats) -> tuple[Floats, Affine]:
    """Return an array of (band, row, column) on a regular grid, and that grid's transform.

    `x` and `y` are the centres of its columns and rows, each in rising or falling order.
    """
    columns, left, width = _even_axis(x)
    rows, negative_top, height = _even_axis(-y)
    return values[:, rows][:, :, columns], Affine(width, 0, left, 0, -height, -negative_top)


def _on_unit_sphere(longitudes: Floats, latitudes: Floats) -> Floats:
    east, north = np.radians(longitudes), np.radians(latitudes)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)


class CurvilinearGrid:
    """Cells that each have a longitude and a latitude, and the grid in degrees that holds them."""

    def __init__(self, longitudes: Floats, latitudes: Floats, name: str) -> None:
        """The coordinates are arrays of (row, column). Messages call their file `name`."""
        has_place = (np.abs(latitudes) <= 90) & (np.abs(longitudes) <= 720)
        points = _on_unit_sphere(longitudes, np.where(has_place, latitudes, np.nan))
        sides = np.full((2, *has_place.shape), np.nan)
        if min(has_place.shape) > 1:
            sides = np.linalg.norm(np.gradient(points, axis=(0, 1)), axis=-1)
        if not (sides > 0).all(axis=0).any():
            raise Refusal(
                f"The longitudes and latitudes in {name} do not form a grid; regrid it first, "
                "or save it as a GeoTIFF."
            )
        usual_sides = [float(np.median(side[side > 0])) for side in sides]
        self._cells = np.flatnonzero(has_place)
        self._points = points[has_place]
        self._reach = _REACH_CELLS * np.nan_to_num(sides, nan=max(usual_sides)).max(axis=0).ravel()

        # The grid begins east of the widest gap in longitude, so that it may cross 180°.
        around = np.sort(longitudes[has_place] % 360)
        gaps = np.diff(around, append=around[0] + 360)
        west = (around[(gaps.argmax() + 1) % len(around)] + 180) % 360 - 180
        south, north = latitudes[has_place].min(), latitudes[has_place].max()
        margin = math.degrees(max(usual_sides)) / 2
        height = math.degrees(min(usual_sides)) / _PIXELS_PER_CELL
        width = height / max(0.05, math.cos(math.radians((south + north) / 2)))
        top, bottom = min(90, north + margin), max(-90, south - margin)
        span = min(360, 360 - gaps.max() + 2 * margin * width / height)
        left = west - margin * width / height if span < 360 else -180
        rows, columns = math.ceil((top - bottom) / height), math.ceil(span / width)
        self.shape = rows, columns
        self.transform = Affine(span / columns, 0, left, 0, (bottom - top) / rows, top)

    def regrid(self, values: Floats) -> Floats:
        """Return an array of (band, row, column) on the regular grid, with NaN beyond the cells."""
        from scipy.spatial import KDTree

        tree = KDTree(self._points)
        by_cell = values.reshape(len(values), -1)
        regridded = np.full((len(values), *self.shape), np.nan, np.float32)
        columns = np.arange(self.shape[1]) + 0.5
        for row in range(self.shape[0]):
            places = _on_unit_sphere(*self.transform @ (columns, np.full(len(columns), row + 0.5)))
            distances, nearest = tree.query(places, distance_upper_bound=self._reach.max())
            cells = self._cells[np.minimum(nearest, len(self._cells) - 1)]
            regridded[:, row] = np.where(distances <= self._reach[cells], by_cell[:, cells], np.nan)
        return regridded
