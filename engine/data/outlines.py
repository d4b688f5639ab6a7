"""The outlines of rasters on the ground, and which of them overlap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely
from rasterio.crs import CRS

from ..io.rasters.grid import Grid, transform_points
from ..support.arrays import Geometries

SAME_PLACE_SHARE = 0.5
"""Two rasters show the same place if they share more than this part of the smaller one."""


def outlines_of(grids: Sequence[Grid]) -> Geometries:
    """Return the outline of each grid, in their CRS if they all share one, or else in degrees.

    An outline in degrees that crosses the date line gets a copy on the other side.
    """
    share_a_crs = all(grid.crs == grids[0].crs for grid in grids)
    outlines = []
    for grid in grids:
        unit_square = shapely.segmentize(shapely.box(0, 0, 1, 1), 1 / 8)
        edge_pixels = shapely.get_coordinates(unit_square).T * [[grid.width], [grid.height]]
        x, y = grid.transform @ tuple(edge_pixels)
        shifts = [0]
        if not share_a_crs or (grid.crs and grid.crs.is_geographic):
            if not share_a_crs:
                x, y = transform_points(grid.crs, CRS.from_epsg(4326), x, y)
            if not np.isfinite(x).all():  # An image of the Earth's disc has its corners in space.
                x, y = np.array([-180, 180, 180, -180]), np.array([-90, -90, 90, 90])
            elif grid.crs and not grid.crs.is_geographic:
                x = np.unwrap(x, period=360)
            if x.max() > 180:
                shifts.append(-360)
            if x.min() < -180:
                shifts.append(360)
        copies = [shapely.make_valid(shapely.Polygon(np.c_[x + shift, y])) for shift in shifts]
        outlines.append(shapely.union_all(copies))
    return np.array(outlines)


def overlapping(first: Geometries, second: Geometries, share: float) -> list[tuple[int, int]]:
    """Return the index pairs of outlines that have more than `share` of the smaller in common."""
    i, j = shapely.STRtree(second).query(first, "intersects")
    common = shapely.area(shapely.intersection(first[i], second[j]))
    kept = common > share * np.minimum(shapely.area(first[i]), shapely.area(second[j]))
    return list(zip(i[kept].tolist(), j[kept].tolist(), strict=True))


def sharing_a_place(outlines: Geometries) -> set[int]:
    """Return the indexes of the outlines that mostly overlap another, as dates of one place do."""
    identical: dict[bytes, list[int]] = defaultdict(list)
    for index, key in enumerate(shapely.to_wkb(outlines)):
        identical[key].append(index)
    groups = list(identical.values())
    distinct = outlines[[group[0] for group in groups]]
    pairs = overlapping(distinct, distinct, SAME_PLACE_SHARE)
    return {index for i, j in pairs if i != j or len(groups[i]) > 1 for index in groups[i]}
