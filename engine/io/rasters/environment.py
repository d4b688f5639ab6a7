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

CACHE_BYTES = 96 << 20
"""The size of GDAL's cache. Its default is a share of all memory, which a large raster fills."""

_MAX_CACHE_BYTES = 448 << 20
"""The size to which the cache may grow for a file with large chunks."""

_LARGE_CHUNK_HEIGHT = 1024


def hold_chunks(dataset: Any) -> int:
    """Enlarge GDAL's cache to hold two rows of the file's chunks, if they are large.

    Return the width, in pixels, over which the cache can hold them. JPEG 2000 has chunks that are
    several tiles high. Without the cache, they would be decoded again for each tile.
    """
    chunk_height = dataset.block_shapes[0][0]
    if chunk_height < _LARGE_CHUNK_HEIGHT:
        return int(dataset.width)
    bytes_per_column = 2 * chunk_height * sum(np.dtype(kind).itemsize for kind in dataset.dtypes)
    cache_bytes = min(CACHE_BYTES + bytes_per_column * dataset.width, _MAX_CACHE_BYTES)
    # A size that is not set with `setenv` would last only until the next file is opened.
    if hasenv():
        setenv(GDAL_CACHEMAX=max(cache_bytes, get_gdal_config("GDAL_CACHEMAX")))
    return int((cache_bytes - CACHE_BYTES) // bytes_per_column)


@contextmanager
def gdal_environment() -> Iterator[None]:
    """Apply the GDAL settings, and hide rasterio's warning about missing georeferencing."""
    settings = rasterio.Env(
        GDAL_CACHEMAX=CACHE_BYTES,
        GDAL_VRT_ENABLE_PYTHON="NO",  # Code in a user's file is never run.
    )
    with settings, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield
