"""Call QGIS's GDAL in ways that its version 3.3 has too, which QGIS 3.40 for macOS comes with.

That version has no context managers, and closes a dataset only when nothing refers to it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from osgeo import gdal


@contextmanager
def quietly(**options: str) -> Iterator[list[str]]:
    """Apply these settings, and let GDAL neither print nor raise its errors.

    Whether it raises them depends on other plugins, so a caller sets its result beforehand.
    Afterwards, the list that is yielded holds the last error's message.
    """
    earlier = {name: gdal.GetConfigOption(name, None) for name in options}
    errors: list[str] = []
    gdal.PushErrorHandler("CPLQuietErrorHandler")
    try:
        for name, value in options.items():
            gdal.SetConfigOption(name, value)
        yield errors
        errors.append(gdal.GetLastErrorMsg())
    except RuntimeError as error:
        errors.append(str(error))
    finally:
        for name, value in earlier.items():
            gdal.SetConfigOption(name, value)
        gdal.PopErrorHandler()
