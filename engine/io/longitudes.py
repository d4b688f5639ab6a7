"""Place geometries on a map of the world, whose left and right edges are one meridian.

The map may count its longitudes from -180 or from 0, and a polygon may cross its edge.
"""

from __future__ import annotations

import numpy as np
import shapely

from ..support.arrays import Floats, Geometries
from .rasters.grid import Grid

_POLYGON_TYPES = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


def _shifted(shape: Geometries, columns: float) -> Geometries:
    return shapely.transform(shape, lambda points: points + np.array([columns, 0]))


def _filled_ring(points: Floats, turn: float, grid: Grid) -> Geometries:
    """Return the area inside a ring whose columns jump by a turn wherever it crosses 180°."""
    columns, rows = np.unwrap(points[:, 0], period=turn), points[:, 1]
    if abs(columns[-1] - columns[0]) > turn / 2:  # The ring goes round a pole.
        poles = (~grid.transform @ (np.zeros(2), np.array([-90, 90])))[1]
        pole = poles[np.abs(poles - rows.mean()).argmin()]
        columns, rows = np.r_[columns, columns[-1], columns[0]], np.r_[rows, pole, pole]
    return shapely.make_valid(shapely.Polygon(np.c_[columns, rows]), method="structure")


def _cut(shape: Geometries, left: float, turn: float) -> Geometries:
    """Cut a polygon at the map's edge, and move each piece between `left` and `left + turn`."""
    _, top, _, bottom = shape.bounds
    world = shapely.box(left, top - 1, left + turn, bottom + 1)
    pieces = [shapely.intersection(_shifted(shape, turns * turn), world) for turns in range(-2, 3)]
    parts = shapely.get_parts(pieces)
    return shapely.union_all(parts[shapely.get_dimensions(parts) == 2])


def _wrapped_polygon(
    shape: Geometries, grid: Grid, left: float, turn: float, jumps: bool
) -> Geometries:
    """Return a polygon or a multipolygon between the columns `left` and `left + turn`."""
    if not jumps:
        return _cut(shapely.make_valid(shape, method="structure"), left, turn)
    parts = []
    for part in shapely.get_parts(shape):
        outside, *holes = (
            _cut(_filled_ring(shapely.get_coordinates(ring), turn, grid), left, turn)
            for ring in shapely.get_rings(part)
        )
        parts.append(shapely.difference(outside, shapely.union_all(holes)) if holes else outside)
    return shapely.union_all(parts)


def wrapped(geometries: Geometries, grid: Grid, changed_crs: bool) -> Geometries:
    """Return the geometries, which are in the grid's pixel coordinates, in the grid's longitudes.

    `changed_crs` says that they come from another CRS, and have only short edges. An edge that spans
    half the world has then jumped at 180°. Otherwise a polygon is taken as it is drawn.
    """
    turn = grid.columns_per_turn
    if turn is None:
        return geometries
    left = 0 if grid.width >= turn else (grid.width - turn) / 2
    starts, _, ends, _ = shapely.bounds(geometries).T
    may_jump = (ends - starts > turn / 2) & changed_crs
    # Coordinates that are many turns away are not degrees at all, and are left as they are.
    is_in_degrees = (starts >= left - turn) & (ends <= left + 2 * turn)
    is_beyond = ((starts < left) | (ends >= left + turn)) & is_in_degrees
    is_polygon = np.isin(shapely.get_type_id(geometries), _POLYGON_TYPES)
    result = geometries.copy()
    others = is_beyond & ~is_polygon
    result[others] = shapely.transform(
        geometries[others], lambda points: np.c_[(points[:, 0] - left) % turn + left, points[:, 1]]
    )
    for index in np.flatnonzero((is_beyond | may_jump) & is_polygon):
        turns = (starts[index] - left) // turn
        if not may_jump[index] and ends[index] - turns * turn <= left + turn:
            result[index] = _shifted(geometries[index], -turns * turn)
        else:
            result[index] = _wrapped_polygon(geometries[index], grid, left, turn, may_jump[index])
    return result


def rejoined(shape: Geometries, grid: Grid) -> Geometries:
    """Return a zone that lies at both edges of a map of the world as one, across the right edge."""
    turn = grid.columns_per_turn
    start, _, end, _ = shape.bounds
    if not (turn and grid.circles_the_earth) or end - start <= turn / 2:
        return shape
    parts = shapely.get_parts(shape)
    is_left = shapely.bounds(parts)[:, 2] < turn / 2
    parts[is_left] = _shifted(parts[is_left], round(turn))
    new_start, _, new_end, _ = shapely.total_bounds(parts)
    return shapely.union_all(parts) if new_end - new_start < end - start else shape
