"""Read vector features, and place their geometries on a raster's grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.features import rasterize
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ..support.arrays import Floats, Geometries, Integers, Mask
from .longitudes import wrapped
from .missing_crs import guess_crs
from .rasters.grid import Grid
from .tables.fields import texts_of
from .tables.table import Table, read_table

_OUTSIDE_CRS = 1e30
"""The coordinate that marks a point which cannot be transformed into the target CRS."""

_SEGMENTS = 64
"""Before a geometry changes its CRS, its outline is divided into at least this many segments."""


def read_features(source: str) -> Table:
    """Read a vector layer. A table without geometries is refused."""
    table = read_table(source)
    if table.geometries is None:
        raise Refusal(
            f"{table.name} has no geometries; load it in QGIS with its coordinates and its CRS, "
            "or save it as a GeoPackage."
        )
    return table


def feature_names(features: Table) -> list[str]:
    """Return what a report calls each feature: its field `name`, its first text, or its number."""
    columns = features.columns
    texts = [own.name for own in columns.schema if str(own.type) in ("string", "large_string")]
    field = next((own for own in texts if own.casefold() == "name"), next(iter(texts), None))
    names = texts_of(columns[field]) if field else [""] * len(features)
    return [name or str(number) for number, name in enumerate(names, 1)]


def coordinates(crs: CRS | None) -> Grid:
    """Return a grid whose pixel coordinates equal the coordinates of the CRS."""
    return Grid(1, 1, Affine.identity(), crs)


def moved(geometries: Geometries, source: Grid, target: Grid) -> Geometries:
    """Return the geometries, transformed from the pixel coordinates of `source` to `target`'s.

    A geometry becomes None if one of its points cannot be transformed into the target's CRS.
    """
    if source.crs and target.crs and source.crs != target.crs:
        # An edge that is straight in one CRS is curved in another.
        lengths = np.nan_to_num(shapely.length(geometries)) / _SEGMENTS
        geometries = shapely.segmentize(geometries, np.where(lengths > 0, lengths, 1))

    def move(points: Floats) -> Floats:
        if len(points):
            points = np.column_stack(source.pixels_in(target, points[:, 0], points[:, 1]))
        return np.where(np.isfinite(points), points, _OUTSIDE_CRS)

    geometries = shapely.transform(geometries, move)
    return np.where(shapely.bounds(geometries)[:, 2] >= _OUTSIDE_CRS, None, geometries)


def with_crs(
    features: Table,
    grids: Sequence[Grid],
    remedy: str = "give the layer its CRS, in QGIS or with a .prj file",
) -> Table:
    """Return the features with a CRS: their own, or else the one in which they fall on the grids.

    They stay without one if a grid has none. `remedy` tells the user how to state the CRS.
    """
    is_empty = np.isnan(shapely.bounds(features.geometries)).all()
    if features.crs or is_empty or not all(grid.crs for grid in grids):
        return features

    def count_on(crs: CRS, some_grids: Sequence[Grid]) -> int:
        index = FeatureIndex(replace(features, crs=crs))
        return len(np.unique(np.concatenate([index.near(grid)[0] for grid in some_grids])))

    return replace(features, crs=guess_crs(features, grids, count_on, remedy))


def in_pixels(features: Table, grid: Grid) -> Geometries:
    """Return the features' geometries in the grid's pixel coordinates."""
    return _placed(with_crs(features, [grid]), slice(None), grid)


def _placed(features: Table, selection: Integers | slice, grid: Grid) -> Geometries:
    """Return the geometries of some features in the grid's pixel coordinates."""
    if features.crs and grid.transform.is_identity:
        raise Refusal(
            f"{features.name} has a CRS but the raster has no map grid, so the features cannot be "
            "placed on the raster; georeference or warp the raster."
        )
    geometries = moved(np.asarray(features.geometries)[selection], coordinates(features.crs), grid)
    return wrapped(geometries, grid, changed_crs=bool(features.crs) and features.crs != grid.crs)


class FeatureIndex:
    """Places a layer's features on many grids, and for each one transforms only those near it."""

    def __init__(self, features: Table) -> None:
        self._features = features
        self._bounds: dict[CRS | None, Floats] = {}
        """The bounds of the features in each CRS that a grid has had, as (side, feature)."""

    def near(self, grid: Grid) -> tuple[Integers, Geometries]:
        """Return the indexes of the features whose bounds touch a grid, and them in its pixels."""
        indexes = self._candidates(grid)
        shapes = _placed(self._features, indexes, grid)
        left, top, right, bottom = shapely.bounds(shapes).T
        touches = (right >= 0) & (bottom >= 0) & (left <= grid.width) & (top <= grid.height)
        return indexes[touches], shapes[touches]

    def _candidates(self, grid: Grid) -> Integers:
        """Return the indexes of the features that may touch the grid."""
        if grid.crs not in self._bounds:
            source, target = coordinates(self._features.crs), coordinates(grid.crs)
            in_crs = moved(self._features.geometries, source, target)
            self._bounds[grid.crs] = np.ascontiguousarray(shapely.bounds(in_crs).T)
        west, south, east, north = self._bounds[grid.crs]
        columns, rows = np.meshgrid([-1, grid.width + 1], [-1, grid.height + 1])
        x, y = grid.transform @ (columns, rows)
        indexes = np.flatnonzero((north >= y.min()) & (south <= y.max()))
        west, east = west[indexes], east[indexes]
        if grid.crs and grid.crs.is_geographic:
            # Longitudes repeat, and the bounds of a feature across 180° span the wrong side.
            turn = 2 * np.pi / grid.crs.units_factor[1]
            is_near = (east - x.min()) % turn <= np.ptp(x) + east - west
            is_near |= east - west > turn / 2
        else:
            is_near = (east >= x.min()) & (west <= x.max())
        candidates: Integers = indexes[is_near]
        return candidates


def polygons_of(shapes: Geometries) -> Geometries:
    """Return the single polygons that the shapes are made of. Points and lines are left out."""
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return parts[(shapely.get_dimensions(parts) == 2) & ~shapely.is_empty(parts)]


class Polygons:
    """The polygons of a vector layer, in a grid's pixel coordinates."""

    def __init__(self, features: Table, grid: Grid) -> None:
        geometries = in_pixels(features, grid)
        self._shapes = shapely.make_valid(geometries[shapely.get_dimensions(geometries) == 2])
        if not len(self._shapes):
            raise Refusal(f"{features.name} has no polygons; give a polygon layer.")
        self._tree = shapely.STRtree(self._shapes)
        self.bounds: list[float] = shapely.total_bounds(self._shapes).tolist()

    def __call__(self, window: Window) -> Mask:
        """Return a mask of the window's pixels whose centre is inside a polygon."""
        (top, bottom), (left, right) = window.toranges()
        near = self._shapes[self._tree.query(shapely.box(left, top, right, bottom))]
        return covered(near, window)


def covered(shapes: Geometries, window: Window) -> Mask:
    """Return a mask of the window's pixels whose centre is inside a polygon of the shapes."""
    size = window.height, window.width
    parts = polygons_of(shapes)
    if not len(parts):
        return np.zeros(size, bool)
    corner = Affine.translation(window.col_off, window.row_off)
    inside: Mask = rasterize(parts, size, transform=corner, dtype="uint8").astype(bool)
    return inside
