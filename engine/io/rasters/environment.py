"""The GDAL settings under which every job runs."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import rasterio
from rasterio.env import hasenv, setenv
from rasterio.errors import NotGeoreferencedWarning

CACHE_BYTES = 64 << 20
"""The size of GDAL's cache. Its default is a share of all memory, which a large raster fills."""

LARGE_CACHE_BYTES = 448 << 20

_MOST_OPEN_FILES = 10_240
"""macOS allows no more than this."""


def enlarge_gdal_cache() -> None:
    """Make room for huge chunks until the job ends, or they would be decoded for each window."""
    # A size that is not set with `setenv` would last only until the next file is opened.
    if hasenv():
        setenv(GDAL_CACHEMAX=LARGE_CACHE_BYTES)


def gdal_settings() -> rasterio.Env:
    """Return the settings that each thread needs for itself when it opens a file."""
    return rasterio.Env(GDAL_VRT_ENABLE_PYTHON="NO")  # Code in a user's file is never run.


@contextmanager
def gdal_environment() -> Iterator[None]:
    """Apply the GDAL settings, and hide rasterio's warning about missing georeferencing."""
    with gdal_settings(), rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


def allow_many_open_files() -> None:
    """Raise the limit of 256 or 1,024 open files, which a year of products would pass."""
    if sys.platform != "win32":
        import resource

        now, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _MOST_OPEN_FILES if most == resource.RLIM_INFINITY else min(most, _MOST_OPEN_FILES)
        if 0 < now < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
