"""On Windows, the NetCDF library opens only paths of ASCII letters.

GDAL then reads such a file as plain HDF5, with other bands and no CRS, and does not say so.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys

from .errors import Refusal

_NETCDF = re.compile(r'(?i)(netcdf:"?)?(.+\.(?:nc4?|cdf))((?(1)"?:.*))')

_LONGEST_PATH = 32_768


def for_netcdf(source: str) -> str:
    """Return a source that the NetCDF library can open. Other sources stay as they are."""
    if sys.platform == "win32":
        match = _NETCDF.fullmatch(source)
        if match and os.path.isfile(match[2]) and not os.path.abspath(match[2]).isascii():
            short = ctypes.create_unicode_buffer(_LONGEST_PATH)
            ctypes.windll.kernel32.GetShortPathNameW(os.path.abspath(match[2]), short, len(short))
            if not (short.value and short.value.isascii()):
                raise Refusal(
                    f"{match[2]} cannot be read, because on Windows a NetCDF file's path may have "
                    "only the letters a to z. Move it to a folder such as C:\\data."
                )
            return (match[1] or "") + short.value + match[3]
    return source
