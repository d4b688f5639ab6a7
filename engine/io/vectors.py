"""Geometries on a grid."""

from __future__ import annotations

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.features import rasterize
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ..support.arrays import Floats, Geometries, Mask
from .rasters.grid import Grid
from .tables.table import Table, read_table

_NOWHERE = 1e30


def read_features(source: str) -> Table:
    table = read_table(source)
    if table.geometries is None:
        raise Refusal(
            f"{table.name} has no geometries; load it in QGIS with its coordinates and its CRS, "
            "or save it as a GeoPackage."
        )
    return table


def coordinates(crs: CRS | None) -> Grid:
    """The grid whose pixel coordinates are the CRS's own."""
    return Grid(1, 1, Affine.identity(), crs)


def moved(geometries: Geometries, source: Grid, target: Grid) -> Geometries:
    """From one grid's pixel coordinates to another's; None for those that its CRS cannot hold."""
    if source.crs and target.crs and source.crs != target.crs:
        # An edge that is straight in one CRS is curved in another.
        lengths = np.nan_to_num(shapely.length(geometries)) / 64
        geometries = shapely.segmentize(geometries, np.where(lengths > 0, lengths, 1))

    def move(points: Floats) -> Floats:
        if len(points):
            points = np.column_stack(source.pixels_in(target, points[:, 0], points[:, 1]))
        return np.where(np.isfinite(points), points, _NOWHERE)

    geometries = shapely.transform(geometries, move)
    return np.where(shapely.bounds(geometries)[:, 2] >= _NOWHERE, None, geometries)


def in_pixels(features: Table, grid: Grid) -> Geometries:
    if features.crs and grid.transform.is_identity:
        raise Refusal(
            f"{features.name} has a CRS but the raster has no map grid, so it cannot be placed; "
            "georeference or warp the raster."
        )
    return moved(features.geometries, coordinates(features.crs), grid)


def polygons_of(shapes: Geometries) -> Geometries:
    """The polygons that the shapes are made of, without any points and lines."""
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return parts[(shapely.get_dimensions(parts) == 2) & ~shapely.is_empty(parts)]


class Polygons:
    """Polygons in pixel coordinates. A pixel is inside if its centre is."""

    def __init__(self, features: Table, grid: Grid) -> None:
        geometries = in_pixels(features, grid)
        self._shapes = shapely.make_valid(geometries[shapely.get_dimensions(geometries) == 2])
        if not len(self._shapes):
            raise Refusal(f"{features.name} has no polygons; give a polygon layer.")
        self._tree = shapely.STRtree(self._shapes)
        self.bounds: list[float] = shapely.total_bounds(self._shapes).tolist()

    def __call__(self, window: Window) -> Mask:
        (top, bottom), (left, right) = window.toranges()
        near = self._shapes[self._tree.query(shapely.box(left, top, right, bottom))]
        return covered(near, window)


def covered(shapes: Geometries, window: Window) -> Mask:
    """Which of the window's pixels have their centre in one of the polygons."""
    size = window.height, window.width
    parts = polygons_of(shapes)
    if not len(parts):
        return np.zeros(size, bool)
    corner = Affine.translation(window.col_off, window.row_off)
    inside: Mask = rasterize(parts, size, transform=corner, dtype="uint8").astype(bool)
    return inside
