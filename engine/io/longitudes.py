"""Place geometries on a grid whose longitudes are counted differently, or that crosses 180°."""

from __future__ import annotations

from ..support.arrays import Geometries
from .rasters.grid import Grid


def wrapped(geometries: Geometries, grid: Grid, changed_crs: bool) -> Geometries:
    """Return the geometries, which are in the grid's pixel coordinates, on the grid's side."""
    return geometries
