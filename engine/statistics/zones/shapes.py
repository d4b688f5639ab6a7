"""The shapes of zones: repaired, dissolved into groups, and cut to a mask."""

from __future__ import annotations

import numpy as np
import shapely

from ....jobs.errors import Refusal
from ...io.vectors import polygons_of
from ...support.arrays import Geometries


def valid_polygons(shapes: Geometries) -> Geometries:
    """Return the single polygons that some shapes are made of, after any repair that they need."""
    shapes = np.array(shapes, object)
    is_invalid = ~shapely.is_valid(shapes)
    shapes[is_invalid] = shapely.make_valid(shapes[is_invalid], method="structure")
    return polygons_of(shapes)


def dissolved(shapes: Geometries) -> Geometries:
    """Return the ground of all these shapes as one. Where they overlap, it counts once."""
    polygons = valid_polygons(shapes)
    if len(polygons) > 1 and shapely.coverage_is_valid(polygons):  # This is many times faster.
        return shapely.coverage_union_all(polygons)
    return shapely.union_all(polygons)


class MaskPolygons:
    """The polygons of a mask, in a map's pixel coordinates."""

    def __init__(self, shapes: Geometries, name: str) -> None:
        self._polygons = valid_polygons(shapes)
        if not len(self._polygons):
            raise Refusal(f"{name} has no polygons; give a polygon layer as the mask.")
        self._tree = shapely.STRtree(self._polygons)

    def cut(self, shape: Geometries) -> Geometries:
        """Return the part of a valid shape that lies in the mask."""
        parts = shapely.intersection(self._polygons[self._tree.query(shape)], shape)
        return shapely.union_all(polygons_of(parts))
