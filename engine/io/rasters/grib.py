"""Correct the place of a GRIB field that goes round the Earth.

GDAL moves a field from 0°–360° to -180°–180°, and then assumes that a column is centred on 180°.
Where the first column is centred on half a step, as 0.25° is for steps of 0.5°, that shifts the map.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import rasterio
from affine import Affine

from .grid import Grid

_TOLERANCE_PIXELS = 0.01


def corrected(dataset: Any, grid: Grid) -> Grid:
    """Return the grid of a dataset, with the longitudes that the file states if it is GRIB."""
    if dataset.driver != "GRIB" or not grid.circles_the_earth:
        return grid
    with rasterio.Env(GRIB_ADJUST_LONGITUDE_RANGE="NO"), rasterio.open(dataset.name) as unmoved:
        shift = ((unmoved.transform.c - grid.transform.c) / grid.transform.a) % 1
    if min(shift, 1 - shift) < _TOLERANCE_PIXELS:
        return grid
    return replace(grid, transform=grid.transform @ Affine.translation(shift, 0))
