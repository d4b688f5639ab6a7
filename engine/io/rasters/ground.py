"""True lengths and areas of pixels, on the WGS 84 ellipsoid, whatever the CRS."""

from __future__ import annotations

import numpy as np
from rasterio.crs import CRS
from rasterio.windows import Window

from ...support.arrays import Floats
from .grid import EARTH_RADIUS, Grid, transform_points

_ECCENTRICITY_SQUARED = 6.69437999014e-3
_NODES = 513


def _in_space(grid: Grid, columns: Floats, rows: Floats) -> Floats:
    x, y = grid.transform @ (columns, rows)
    longitude, latitude = np.radians(transform_points(grid.crs, CRS.from_epsg(4326), x, y))
    radius = EARTH_RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    across, up = radius * np.cos(latitude), radius * (1 - _ECCENTRICITY_SQUARED) * np.sin(latitude)
    return np.stack([across * np.cos(longitude), across * np.sin(longitude), up], axis=-1)


class Ground:
    """In metres; or in pixels, for a grid without a CRS. It interpolates between measured nodes."""

    def __init__(self, grid: Grid, nodes: int = _NODES) -> None:
        size, crs = grid.pixel_size, grid.crs
        self.unit = "metre" if size else "pixel"
        metres = size or (1.0, 1.0)
        self._axes = [
            np.linspace(0.5, count - 0.5, int(np.clip(count * side / 20_000, 2, nodes)))
            for count, side in zip((grid.width, grid.height), metres, strict=True)
        ]
        columns, rows = np.meshgrid(*self._axes)
        self._measures = np.multiply.outer([*metres, metres[0] * metres[1]], np.ones(rows.shape))
        if size and crs is not None and (crs.is_geographic or crs.is_projected):
            x, y = columns.ravel(), rows.ravel()
            with np.errstate(invalid="ignore"):
                across, down = (
                    (_in_space(grid, x + dx, y + dy) - _in_space(grid, x - dx, y - dy)) / 0.1
                    for dx, dy in ((0.05, 0), (0, 0.05))
                )
                measured = np.linalg.norm([across, down, np.cross(across, down)], axis=2)
            measured = measured.reshape(self._measures.shape)
            self._measures = np.where(np.isfinite(measured), measured, self._measures)

    def _at(self, measure: int, columns: Floats, rows: Floats) -> Floats:
        values = self._measures[measure]
        for axis, places in ((0, rows), (1, columns)):
            nodes = self._axes[1 - axis]
            index = np.interp(places, nodes, np.arange(len(nodes)))
            low = np.minimum(index.astype(int), len(nodes) - 2)
            share = np.expand_dims(index - low, 1 - axis)
            values = values.take(low, axis) * (1 - share) + values.take(low + 1, axis) * share
        result: Floats = values
        return result

    def areas(self, window: Window) -> Floats:
        (top, bottom), (left, right) = window.toranges()
        return self._at(2, np.arange(left, right) + 0.5, np.arange(top, bottom) + 0.5)

    def steps(self, window: Window) -> tuple[float, float]:
        """A pixel's width and height in the middle of the window."""
        middle = np.array(
            [[window.col_off + window.width / 2], [window.row_off + window.height / 2]]
        )
        return float(self._at(0, *middle)[0, 0]), float(self._at(1, *middle)[0, 0])
