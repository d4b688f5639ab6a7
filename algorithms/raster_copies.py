"""The work on raster files that is done with QGIS's own GDAL. Nothing here needs QGIS itself."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Callable

from osgeo import gdal

from ..jobs.tags import CATEGORICAL_TAG, CLASSES_TAG, NODATA_TAG
from .gdal_calls import quietly

# The engine's own GDAL is sure to read these formats. QGIS's may read more, such as HDF4 or ECW.
_ENGINE_DRIVERS = re.compile(
    "GTiff|COG|VRT|JP2.*|netCDF|HDF5.*|GRIB|GPKG|HFA|ENVI|EHdr|AAIGrid|PNG|JPEG|SENTINEL2|SAGA|RST"
)

_OVERVIEWS_FROM = 2048
"""A raster gets overviews if its width or height is more than this many pixels."""

_SMALLEST_OVERVIEW = 256
"""The longer side of an overview has at least this many pixels."""


@dataclass
class Overrides:
    """What the user has said of a raster in QGIS, and its file does not say."""

    open_options: Sequence[str] = ()
    crs: str | None = None
    nodata_ranges: dict[int, list[tuple[float, float]]] = field(default_factory=dict)
    bands_ignoring_nodata: list[int] = field(default_factory=list)
    classes: tuple[int, str] | None = None
    """The band that holds classes, and the text of their `CLASSES_TAG`."""

    def __bool__(self) -> bool:
        return any(astuple(self))


def engine_reads(path: str) -> bool:
    """Return whether the engine can read this format. An unknown one is left for it to refuse."""
    driver = None
    with quietly():
        driver = gdal.IdentifyDriverEx(path, gdal.OF_RASTER)
    return driver is None or bool(_ENGINE_DRIVERS.fullmatch(driver.ShortName))


def write_copy(
    path: str, copy_path: str, overrides: Overrides, is_cancelled: Callable[[], bool]
) -> str | None:
    """Write a VRT or a GeoTIFF with the overrides. If that fails, return GDAL's reason."""
    copy = None
    with quietly() as errors:
        flags = gdal.OF_RASTER | gdal.OF_VERBOSE_ERROR
        dataset = gdal.OpenEx(path, flags, open_options=list(overrides.open_options))
        copy = dataset and gdal.Translate(
            copy_path, dataset, outputSRS=overrides.crs, callback=lambda *_: not is_cancelled()
        )
    if not copy:
        return errors[-1]
    tags: Mapping[int, object] = {
        # Where nodata is ignored, the engine must not guess that value either.
        **{band: [] for band in overrides.bands_ignoring_nodata},
        **overrides.nodata_ranges,
    }
    for band, ranges in tags.items():
        copy.GetRasterBand(band).SetMetadataItem(NODATA_TAG, json.dumps(ranges))
    for band in overrides.bands_ignoring_nodata:
        copy.GetRasterBand(band).DeleteNoDataValue()
    if overrides.classes:
        copy.GetRasterBand(overrides.classes[0]).SetMetadataItem(CATEGORICAL_TAG, "yes")
        copy.SetMetadataItem(CLASSES_TAG, overrides.classes[1])
    del copy  # This closes it, which must come before its source is closed.
    return None


def add_overviews(path: str, is_cancelled: Callable[[], bool]) -> None:
    """Build overviews for a large raster that has none.

    They go into an .ovr file beside it, because the raster is finished and must not be changed.
    """
    dataset = gdal.Open(path)
    side = max(dataset.RasterXSize, dataset.RasterYSize)
    if side <= _OVERVIEWS_FROM or dataset.GetRasterBand(1).GetOverviewCount():
        return
    factors = [2**power for power in range(2, 24) if side >> power >= _SMALLEST_OVERVIEW]
    has_codes = any(
        dataset.GetRasterBand(band + 1).GetMetadataItem(CATEGORICAL_TAG)
        for band in range(dataset.RasterCount)
    )
    failed = True
    with quietly(COMPRESS_OVERVIEW="DEFLATE"):
        method = "NEAREST" if has_codes else "AVERAGE"
        failed = dataset.BuildOverviews(method, factors, lambda *_: not is_cancelled())
    del dataset
    if failed:
        Path(f"{path}.ovr").unlink(missing_ok=True)
