"""The GDAL settings under which every job runs."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import rasterio
from rasterio.errors import NotGeoreferencedWarning

# GDAL's own default is a share of the machine's memory, which a large raster fills.
CACHE_BYTES = 96 << 20


@contextmanager
def gdal_environment() -> Iterator[None]:
    settings = rasterio.Env(
        GDAL_CACHEMAX=CACHE_BYTES,
        GDAL_VRT_ENABLE_PYTHON="NO",  # nothing in a user's file is ever executed
    )
    with settings, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield
