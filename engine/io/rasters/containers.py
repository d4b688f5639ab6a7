"""Open a raster, including one inside a container and one that has its channels last.

A container is a file that holds several rasters, such as a NetCDF file with several variables.
"""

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

_ROW_DIMENSIONS = ("lat", "latitude", "y")
_COLUMN_DIMENSIONS = ("lon", "longitude", "x")

_MAX_CHANNELS_LAST_VALUES = 1 << 27
"""The size limit for a variable that has its channels last. It is read into memory as a whole."""


def open_dataset(path: str) -> Any:
    """Return the rasterio dataset of a path, or raise a Refusal that says why it does not open."""
    try:
        return rasterio.open(path)
    except (RasterioError, UnicodeError) as error:
        # Names such as /vsizip/… and NETCDF:… are GDAL's own, and are not paths on the disk.
        is_gdal_name = re.match(r"/vsi|\w\w+:", path)
        if not is_gdal_name and not os.path.exists(path):
            raise Refusal(f"{path} does not exist; check the name and the folder.") from error
        raise Refusal(
            f"{path} cannot be opened as a raster ({error}); check that it is complete, "
            "or save it as a GeoTIFF."
        ) from error


def variables_of(path: str, wanted: Sequence[str]) -> list[str]:
    """Return GDAL's names for the `wanted` rasters that a container has.

    If the file is an ordinary raster, the list holds only its path.
    """
    with open_dataset(path) as dataset:
        if dataset.count:
            return [path]
        available = {
            name.rpartition(":")[2].strip("/").casefold(): name for name in dataset.subdatasets
        }
    sources = [available[name.casefold()] for name in wanted if name.casefold() in available]
    if not sources:
        raise Refusal(f"{path} has none of {', '.join(wanted)}; it has {', '.join(available)}.")
    return sources


def has_channels_last(dataset: Any) -> bool:
    """Return whether the dataset is a NetCDF variable such as (latitude, longitude, channel).

    GDAL takes the last two dimensions as the map, so it reads such a variable's rows as bands.
    """
    band_dimension = dataset.tags().get("NETCDF_DIM_EXTRA", "").strip("{}").lower()
    return bool(
        dataset.driver == "netCDF" and band_dimension in _ROW_DIMENSIONS + _COLUMN_DIMENSIONS
    )


def turned(dataset: Any) -> Any:
    """Return a NetCDF variable that has its channels last as a north-up dataset in memory."""
    import netCDF4

    name, file = dataset.tags(1)["NETCDF_VARNAME"], dataset.files[0]
    with netCDF4.Dataset(file) as source:
        variable = source[name]
        axes = list(variable.dimensions[:2])
        if variable.size > _MAX_CHANNELS_LAST_VALUES:
            raise Refusal(
                f"{name} in {file} has its channels last, and more than "
                f"{_MAX_CHANNELS_LAST_VALUES:,} values; save it in parts, or with the channels "
                "first."
            )
        values = np.ma.filled(variable[:].astype(np.float32), np.nan).transpose(2, 0, 1)
        if axes[0].lower() in _COLUMN_DIMENSIONS:
            values, axes = values.swapaxes(1, 2), axes[::-1]
        profile: dict[str, Any] = {}
        if all(axis in source.variables and len(source[axis]) > 1 for axis in axes):
            y, x = (np.array(source[axis][:], float) for axis in axes)
            if y[0] < y[-1]:
                values, y = values[:, ::-1], y[::-1]
            dy, dx = ((a[-1] - a[0]) / (len(a) - 1) for a in (y, x))
            if not (
                np.allclose(np.diff(y), dy, rtol=0.05) and np.allclose(np.diff(x), dx, rtol=0.05)
            ):
                raise Refusal(f"{name} in {file} is not on a regular grid; regrid it first.")
            profile["transform"] = Affine(dx, 0, x[0] - dx / 2, 0, dy, y[0] - dy / 2)
            default_crs = None if axes[0].lower() == "y" else "EPSG:4326"
            profile["crs"] = dataset.crs or default_crs
    count, height, width = values.shape
    memory = rasterio.open("", "w+", "MEM", width, height, count, dtype="float32", **profile)
    memory.write(values)
    return memory
