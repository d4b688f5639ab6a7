"""Opening a raster, also where it is one of several in a file or has its channels last."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio.errors import RasterioError

from ....jobs.errors import Refusal

_ROWS = ("lat", "latitude", "y")
_COLUMNS = ("lon", "longitude", "x")
_MAX_TURNED_VALUES = 1 << 27


def open_dataset(path: str) -> Any:
    try:
        return rasterio.open(path)
    except (RasterioError, UnicodeError) as error:
        is_gdal_name = re.match(r"/vsi|\w\w+:", path)
        if not is_gdal_name and not os.path.exists(path):
            raise Refusal(f"{path} does not exist; check the name and the folder.") from error
        raise Refusal(
            f"{path} cannot be opened as a raster ({error}); check that it is complete, "
            "or save it as a GeoTIFF."
        ) from error


def variables_of(path: str, wanted: Sequence[str]) -> list[str]:
    """The `wanted` rasters of a container, as GDAL names them. Any other file stands for itself."""
    with open_dataset(path) as dataset:
        if dataset.count:
            return [path]
        inside = {
            name.rpartition(":")[2].strip("/").casefold(): name for name in dataset.subdatasets
        }
    found = [inside[name.casefold()] for name in wanted if name.casefold() in inside]
    if not found:
        raise Refusal(f"{path} has none of {', '.join(wanted)}; it has {', '.join(inside)}.")
    return found


def has_channels_last(dataset: Any) -> bool:
    """GDAL takes a NetCDF variable's last two dimensions for the map, and so its rows for bands."""
    first = dataset.tags().get("NETCDF_DIM_EXTRA", "").strip("{}").lower()
    return bool(dataset.driver == "netCDF" and first in _ROWS + _COLUMNS)


def turned(dataset: Any) -> Any:
    """A variable of (latitude, longitude, channel) as a north-up raster, in memory."""
    import netCDF4

    name, file = dataset.tags(1)["NETCDF_VARNAME"], dataset.files[0]
    with netCDF4.Dataset(file) as source:
        variable = source[name]
        axes = list(variable.dimensions[:2])
        if variable.size > _MAX_TURNED_VALUES:
            raise Refusal(
                f"{name} in {file} has its channels last, and over {_MAX_TURNED_VALUES:,} values; "
                "save it in parts, or with the channels first."
            )
        values = np.ma.filled(variable[:].astype(np.float32), np.nan).transpose(2, 0, 1)
        if axes[0].lower() in _COLUMNS:
            values, axes = values.swapaxes(1, 2), axes[::-1]
        profile: dict[str, Any] = {}
        if all(axis in source.variables and len(source[axis]) > 1 for axis in axes):
            y, x = (np.array(source[axis][:], float) for axis in axes)
            if y[0] < y[-1]:
                values, y = values[:, ::-1], y[::-1]
            dy, dx = ((a[-1] - a[0]) / (len(a) - 1) for a in (y, x))
            if not np.allclose(np.diff(y), dy, 0.05) or not np.allclose(np.diff(x), dx, 0.05):
                raise Refusal(f"{name} in {file} is not on a regular grid; regrid it first.")
            profile["transform"] = Affine(dx, 0, x[0] - dx / 2, 0, dy, y[0] - dy / 2)
            profile["crs"] = dataset.crs or ("EPSG:4326" if axes[0].lower() != "y" else None)
    count, height, width = values.shape
    memory = rasterio.open("", "w+", "MEM", width, height, count, dtype="float32", **profile)
    memory.write(values)
    return memory
