"""The GDAL settings under which every job runs."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import rasterio
from rasterio.env import get_gdal_config, hasenv, setenv
from rasterio.errors import NotGeoreferencedWarning

# GDAL's own default is a share of the machine's memory, which a large raster fills.
CACHE_BYTES, _MOST_BYTES = 96 << 20, 448 << 20
_LARGE_CHUNK = 1024


def hold_chunks(dataset: Any) -> int:
    """Let the cache hold two rows of a file's large chunks, and return for how many columns it does.

    JPEG 2000 has chunks several tiles high, and each tile would decode them again.
    """
    height = dataset.block_shapes[0][0]
    if height < _LARGE_CHUNK:
        return int(dataset.width)
    column = 2 * height * sum(np.dtype(kind).itemsize for kind in dataset.dtypes)
    wanted = min(CACHE_BYTES + column * dataset.width, _MOST_BYTES)
    if hasenv():  # set in any other way, it would last only until the next file is opened
        setenv(GDAL_CACHEMAX=max(wanted, get_gdal_config("GDAL_CACHEMAX")))
    return int((wanted - CACHE_BYTES) // column)


@contextmanager
def gdal_environment() -> Iterator[None]:
    settings = rasterio.Env(
        GDAL_CACHEMAX=CACHE_BYTES,
        GDAL_VRT_ENABLE_PYTHON="NO",  # nothing in a user's file is ever executed
    )
    with settings, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield
