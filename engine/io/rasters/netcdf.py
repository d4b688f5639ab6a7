"""Put a NetCDF variable on the map, where GDAL does not, or does it wrongly.

GDAL takes a variable's last two dimensions as its rows and columns, and knows a CRS only from a
grid mapping. Weather services also write (time, lon, lat) and (lat, lon, channel), degrees with no
grid mapping, and grids that are not regular. The variable's own coordinates decide here.
"""

from __future__ import annotations

import math
import os
import re
from calendar import monthrange
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS

from ....jobs.errors import Refusal
from ....jobs.tags import NODATA_TAG
from ...support.arrays import Floats
from ..assumptions import current_assumptions
from . import regridding
from .containers import open_dataset
from .grid import Grid

_MAX_VALUES = 1 << 27
"""The size limit for a variable that must be rearranged. It is read into memory as a whole."""

_DEGREES = {
    "x": r"degrees?[_ ]?e(ast)?|longitude|n?lon|x?long|nav_lon|lons",
    "y": r"degrees?[_ ]?n(orth)?|latitude|[nx]?lat|nav_lat|lats",
}
"""For each axis, the units, standard names and names that mark a longitude or a latitude."""

_OTHER_AXES = {
    "x": r"x|xc|projection_x_coordinate|grid_longitude|rlon|easting|west_east",
    "y": r"y|yc|projection_y_coordinate|grid_latitude|rlat|northing|south_north",
}


def _is_marked(name: str, variable: Any, pattern: str) -> bool:
    """Return whether a name, or an attribute of its variable if it has one, fits the pattern."""
    words = [name, *(getattr(variable, key, "") for key in ("units", "standard_name", "axis"))]
    return any(re.fullmatch(pattern, str(word).strip(), re.IGNORECASE) for word in words)


def _floats(values: Any) -> Floats:
    return np.ma.filled(np.ma.asarray(values, float), np.nan)


class _Variable:
    """A variable of an open NetCDF file, with the coordinates that locate it."""

    def __init__(self, variable: Any, name: str) -> None:
        self._variable = variable
        self._name = name
        self._neighbours: dict[str, Any] = {}
        """The variables in this one's group, and in the groups above it."""
        group = variable.group()
        while group is not None:
            self._neighbours = group.variables | self._neighbours
            group = group.parent
        self.longitudes, self.latitudes = map(self._cell_coordinates, "xy")
        """The variables that give each cell its own longitude and latitude, if there are any."""
        self.dimensions = self._dimension("y"), self._dimension("x")
        """The names of the dimensions along the rows and the columns, where they are known."""
        if not all(self.dimensions) and self.longitudes is not None:
            self.dimensions = self.longitudes.dimensions[-2:]
        self.is_in_order = variable.dimensions[-2:] == self.dimensions

    def _dimension(self, axis: str) -> str | None:
        pattern = f"{_DEGREES[axis]}|{_OTHER_AXES[axis]}"
        names = self._variable.dimensions
        return next((n for n in names if _is_marked(n, self._neighbours.get(n), pattern)), None)

    def _cell_coordinates(self, axis: str) -> Any:
        for name, other in self._neighbours.items():
            shares_the_map = set(other.dimensions[-2:]) <= set(self._variable.dimensions)
            if other.ndim >= 2 and shares_the_map and _is_marked(name, other, _DEGREES[axis]):
                return other
        return None

    def axes(self) -> tuple[Floats, Floats] | None:
        """Return the y of each row and the x of each column, or None if the file lacks them."""
        variables = [self._neighbours.get(name or "") for name in self.dimensions]
        if any(v is None or v.ndim != 1 or len(v) < 2 or v.dtype is str for v in variables):
            return None
        y, x = (_floats(variable[:]) for variable in variables)  # type: ignore[index]
        steps = np.diff(y), np.diff(np.unwrap(x, period=360) if self.is_in_degrees() else x)
        return (y, x) if all((step > 0).all() or (step < 0).all() for step in steps) else None

    def is_in_degrees(self) -> bool:
        """Return whether the rows and the columns are latitudes and longitudes."""
        latitudes = self._neighbours.get(self.dimensions[0] or "")
        if latitudes is None or np.nanmax(np.abs(_floats(latitudes[:]))) > 90.001:
            return False
        return all(
            _is_marked(name or "", self._neighbours.get(name or ""), _DEGREES[axis])
            and not _is_marked("", self._neighbours.get(name or ""), "grid_l[a-z]+")
            for name, axis in zip(self.dimensions, "yx", strict=True)
        )

    def is_in_kilometres(self) -> bool:
        return _is_marked("", self._neighbours.get(self.dimensions[1] or ""), "km|kilomet[er]+s?")

    def read(self, variable: Any = None, dtype: Any = np.float32) -> Floats:
        """Return this variable, or one of its coordinates, as (band, row, column)."""
        variable = self._variable if variable is None else variable
        self.check_size(variable.size)
        values = np.ma.filled(variable[:].astype(dtype), np.nan)
        places = [variable.dimensions.index(name) for name in self.dimensions]
        values = np.moveaxis(values, places, (-2, -1))
        return values.reshape(-1, *values.shape[-2:])

    def check_size(self, count: int) -> None:
        if count > _MAX_VALUES:
            raise Refusal(
                f"{self._name} is not stored as (band, row, column) on a regular grid, and has more "
                f"than {_MAX_VALUES:,} values to rearrange; save it in parts, or in that form."
            )

    def in_memory(self, values: Floats, transform: Affine | None, crs: CRS | None) -> Any:
        """Return the rearranged values as a rasterio dataset with this variable's name and units."""
        count, height, width = values.shape
        place = {"transform": transform, "crs": crs} if transform else {}
        dataset = rasterio.open("", "w+", "MEM", width, height, count, dtype="float32", **place)
        dataset.write(values)
        dataset.units = [str(getattr(self._variable, "units", ""))] * count
        dataset.update_tags(1, NETCDF_VARNAME=self._variable.name)
        return dataset


def _variable_source(dataset: Any) -> tuple[str, str] | None:
    """Return the local file and the variable that a dataset shows, or None if it shows none.

    QGIS hands over a VRT of the variable if the user has set its CRS or its nodata value there.
    """
    is_in_group = dataset.driver != "VRT" and re.search(r":/+(\w[^:]*)$", dataset.name)
    variable = is_in_group[1] if is_in_group else dataset.tags(1).get("NETCDF_VARNAME")
    if dataset.driver not in ("netCDF", "HDF5Image", "VRT") or not variable:
        return None
    files = [re.sub(r'(?i)^netcdf:"?(.*?)"?:[^:]*$', r"\1", file) for file in dataset.files]
    files = [file for file in files if not file.lower().endswith((".vrt", ".xml", ".ovr"))]
    return (files[0], variable) if len(files) == 1 and os.path.isfile(files[0]) else None


def _find(group: Any, path: str) -> Any:
    """Return the variable with this name or path, searching the groups below if need be."""
    try:
        return group[path]
    except LookupError:
        found = (_find(child, path) for child in group.groups.values())
        return next((variable for variable in found if variable is not None), None)


def located(dataset: Any, name: str) -> tuple[Any, Grid]:
    """Return a dataset and its grid. Messages call it `name`.

    A NetCDF variable that has to be rearranged becomes a new dataset in memory.
    """
    grid = Grid.of(dataset)
    if dataset.count and (source := _variable_source(dataset)):
        import netCDF4

        # GDAL also opens HDF5 files that netCDF4 cannot.
        with suppress(OSError), netCDF4.Dataset(source[0]) as file:
            stored = _find(file, source[1])
            if stored is not None and stored.size == dataset.count * grid.width * grid.height:
                variable = _Variable(stored, name)
                if all(variable.dimensions):
                    return _by_coordinates(variable, dataset, grid, name)
    if grid.crs is None and (
        dataset.tags(ns="GEOLOCATION") or "degrees_east" in dataset.tags().values()
    ):
        current_assumptions().say(
            f"The longitudes and latitudes in {name} cannot be used, so it has no CRS. If it is "
            "inside an archive or on the web, save it as a file of its own. Otherwise warp it.",
            as_warning=True,
        )
    return dataset, grid


def _by_coordinates(variable: _Variable, dataset: Any, grid: Grid, name: str) -> tuple[Any, Grid]:
    axes = variable.axes()
    is_in_degrees = axes is not None and variable.is_in_degrees()
    crs = grid.crs or (CRS.from_epsg(4326) if is_in_degrees else None)
    is_located_by_gdal = variable.is_in_order and not grid.transform.is_identity
    has_cell_coordinates = variable.longitudes is not None and variable.latitudes is not None
    say = current_assumptions().say
    if has_cell_coordinates and not (crs and (axes or is_located_by_gdal)):
        longitudes = variable.read(variable.longitudes, float)[0]
        latitudes = variable.read(variable.latitudes, float)[0]
        cells = regridding.CurvilinearGrid(longitudes, latitudes, name)
        values = variable.read()
        variable.check_size(len(values) * math.prod(cells.shape))
        rearranged = variable.in_memory(cells.regrid(values), cells.transform, CRS.from_epsg(4326))
        say(f"{name} has a curved grid. It is read on a regular one in degrees, by nearest cells.")
    elif axes is None:
        if variable.is_in_order:
            return dataset, grid
        rearranged = variable.in_memory(variable.read(), None, None)
    else:
        y, x = axes
        is_regular = regridding.is_regular(x) and regridding.is_regular(y)
        if is_located_by_gdal and is_regular:
            return dataset, replace(grid, crs=crs)
        if is_in_degrees:
            x = np.unwrap(x, period=360)
        elif crs and crs.is_projected and variable.is_in_kilometres():
            x, y = (axis * 1000 / crs.linear_units_factor[1] for axis in (x, y))
        if not (regridding.is_regular(x) and regridding.is_regular(y)):
            say(f"{name} has uneven rows or columns. It is read on even ones, by nearest cells.")
        rearranged = variable.in_memory(*regridding.north_up(variable.read(), x, y), crs)
    for band in rearranged.indexes:
        if user_nodata := dataset.tags(1).get(NODATA_TAG):
            rearranged.update_tags(band, **{NODATA_TAG: user_nodata})
    dataset.close()
    return rearranged, Grid.of(rearranged)


def days(path: str, count: int) -> list[date] | None:
    """Return the day of each band, if the raster is a NetCDF variable of `count` times."""
    with open_dataset(path) as dataset:
        source = _variable_source(dataset)
    if not source:
        return None
    import netCDF4

    with suppress(OSError, ValueError), netCDF4.Dataset(source[0]) as file:
        stored = _find(file, source[1])
        for axis in (_find(file, name) for name in getattr(stored, "dimensions", ())):
            if " since " in getattr(axis, "units", "") and axis.size == count:
                times = netCDF4.num2date(axis[:], axis.units, getattr(axis, "calendar", "standard"))
                # Some models' calendars have a 30 February.
                return [
                    date(own.year, own.month, min(own.day, monthrange(own.year, own.month)[1]))
                    for own in times
                ]
    return None
