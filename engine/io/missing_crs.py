"""Work out the CRS of features that state none, from where they would fall on the rasters."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import shapely
from rasterio.crs import CRS

from ...jobs.errors import Refusal
from .assumptions import current_assumptions
from .rasters.grid import Grid
from .tables.points import DEGREES, are_degrees
from .tables.table import Table

_WIDE = 36_000
"""On a raster this many units wide, all possible degrees, taken as its units, make one small dot."""


def guess_crs(
    features: Table,
    grids: Sequence[Grid],
    count_on: Callable[[CRS, Sequence[Grid]], int],
    remedy: str,
) -> CRS:
    """Return the CRS of a grid if the features fall on that grid in it, or else WGS 84 degrees.

    `count_on` returns how many features fall on some grids, if they are in some CRS. `remedy` tells
    the user how to state the CRS. Features that fit no CRS, or several, are refused.
    """
    x, y = shapely.bounds(features.geometries)[:, :2].T
    may_be_degrees = are_degrees(x, y)
    by_crs: dict[CRS, list[Grid]] = {}
    for grid in grids:
        if grid.crs and not (may_be_degrees and _width(grid) > _WIDE):
            by_crs.setdefault(grid.crs, []).append(grid)
    counts = {crs: count for crs, own in by_crs.items() if (count := count_on(crs, own))}
    rasters = "the raster" if len(grids) == 1 else "the rasters"
    if len(counts) > 1 and not may_be_degrees:
        raise Refusal(
            f"{features.name} states no CRS, and its coordinates fall on {rasters} in each of "
            f"{' and '.join(map(_name, counts))}; {remedy}."
        )
    if len(counts) != 1 and may_be_degrees and (count := count_on(DEGREES, grids)):
        counts = {DEGREES: count}
    if len(counts) != 1:
        first = np.flatnonzero(~np.isnan(x))[0]
        raise Refusal(
            f"{features.name} states no CRS, and its coordinates, such as {x[first]:.8g}, "
            f"{y[first]:.8g}, lie outside {rasters}, both as degrees and in "
            f"{_name(grids[0].crs)}; {remedy}."
        )
    [(crs, count)] = counts.items()
    taken_as = "longitude and latitude" if crs == DEGREES else f"in {_name(crs)}"
    current_assumptions().say(
        f"{features.name} states no CRS. Its coordinates are taken to be {taken_as}, because "
        f"{count:,} of {len(features):,} features then fall on {rasters}. If that is wrong, "
        f"{remedy}.",
        as_warning=True,
    )
    return crs


def _width(grid: Grid) -> float:
    """Return the longer side of a grid, in the units of its CRS."""
    return float(max(grid.width, grid.height) * abs(grid.transform.determinant) ** 0.5)


def _name(crs: CRS) -> str:
    """Return what a message calls a raster's CRS."""
    return ":".join(crs.to_authority() or ["the raster's own CRS"])
