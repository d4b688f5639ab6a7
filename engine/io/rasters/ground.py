"""True lengths and areas of pixels, on the WGS 84 ellipsoid, whatever the CRS."""

from __future__ import annotations

import numpy as np
from rasterio.crs import CRS
from rasterio.windows import Window

from ...support.arrays import Floats
from .grid import EARTH_RADIUS, Grid, transform_points

_ECCENTRICITY_SQUARED = 6.69437999014e-3
"""The square of the eccentricity of the WGS 84 ellipsoid."""

_MAX_NODES = 513
"""Pixels are measured at no more than this many nodes along each side of a grid."""

_NODE_SPACING_METRES = 20_000

# The indices of the three quantities that are measured at each node.
_WIDTH, _HEIGHT, _AREA = range(3)


def _geocentric(grid: Grid, columns: Floats, rows: Floats) -> Floats:
    """Return pixel coordinates as points (x, y, z), in metres from the centre of the Earth."""
    x, y = grid.transform @ (columns, rows)
    longitude, latitude = np.radians(transform_points(grid.crs, CRS.from_epsg(4326), x, y))
    radius = EARTH_RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    from_axis = radius * np.cos(latitude)
    z = radius * (1 - _ECCENTRICITY_SQUARED) * np.sin(latitude)
    return np.stack([from_axis * np.cos(longitude), from_axis * np.sin(longitude), z], axis=-1)


class Ground:
    """The true width, height and area of a grid's pixels.

    They are measured at a mesh of nodes, and interpolated between the nodes. The unit is the
    metre, or the pixel if the grid has no CRS.
    """

    def __init__(self, grid: Grid, nodes: int = _MAX_NODES) -> None:
        pixel_size, crs = grid.pixel_size, grid.crs
        self.unit = "metre" if pixel_size else "pixel"
        width, height = pixel_size or (1.0, 1.0)
        self._node_axes = [
            np.linspace(
                0.5, count - 0.5, int(np.clip(count * side / _NODE_SPACING_METRES, 2, nodes))
            )
            for count, side in ((grid.width, width), (grid.height, height))
        ]
        """The columns of the nodes, and their rows."""
        columns, rows = np.meshgrid(*self._node_axes)
        self._measures = np.multiply.outer([width, height, width * height], np.ones(rows.shape))
        """A pixel's width, height and area at each node. They stay nominal if not measurable."""
        if pixel_size and crs is not None and (crs.is_geographic or crs.is_projected):
            x, y = columns.ravel(), rows.ravel()
            with np.errstate(invalid="ignore"):
                # A pixel's two sides as vectors, by central differences over a tenth of a pixel.
                across, down = (
                    (_geocentric(grid, x + dx, y + dy) - _geocentric(grid, x - dx, y - dy)) / 0.1
                    for dx, dy in ((0.05, 0), (0, 0.05))
                )
                measured = np.linalg.norm([across, down, np.cross(across, down)], axis=2)
            measured = measured.reshape(self._measures.shape)
            self._measures = np.where(np.isfinite(measured), measured, self._measures)

    def _interpolate(self, measure: int, columns: Floats, rows: Floats) -> Floats:
        """Return the width, height or area as an array of (row, column), interpolated linearly."""
        values = self._measures[measure]
        for axis, positions in ((0, rows), (1, columns)):
            nodes = self._node_axes[1 - axis]
            index = np.interp(positions, nodes, np.arange(len(nodes)))
            low = np.minimum(index.astype(int), len(nodes) - 2)
            weight = np.expand_dims(index - low, 1 - axis)
            values = values.take(low, axis) * (1 - weight) + values.take(low + 1, axis) * weight
        result: Floats = values
        return result

    def areas(self, window: Window) -> Floats:
        """Return the area of each pixel in the window."""
        (top, bottom), (left, right) = window.toranges()
        return self._interpolate(_AREA, np.arange(left, right) + 0.5, np.arange(top, bottom) + 0.5)

    def steps(self, window: Window) -> tuple[float, float]:
        """Return the width and the height of a pixel in the middle of the window."""
        column = np.array([window.col_off + window.width / 2])
        row = np.array([window.row_off + window.height / 2])
        width = self._interpolate(_WIDTH, column, row)[0, 0]
        height = self._interpolate(_HEIGHT, column, row)[0, 0]
        return float(width), float(height)
