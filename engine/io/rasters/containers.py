"""Open a raster, including one inside a container.

A container is a file that holds several rasters, such as a NetCDF file with several variables.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import rasterio
from rasterio.errors import RasterioError

from ....jobs.errors import Refusal
from ....jobs.plain_paths import for_netcdf


def open_dataset(path: str) -> Any:
    """Return the rasterio dataset of a path, or raise a Refusal that says why it does not open."""
    try:
        return rasterio.open(for_netcdf(path))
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
