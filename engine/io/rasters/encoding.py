"""How a band stores its values: which stored numbers are missing, and how the others are scaled."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....jobs.errors import Refusal
from ....jobs.tags import NODATA_TAG
from ...support.arrays import Floats
from ...support.names import file_name

_MODIS_PRODUCT = re.compile(r"(?i)(?<![a-z])(M[OYC]D|VNP|VJ1)\d\d")
"""Matches the name of a MODIS or VIIRS product, such as MOD13A2."""

_LEAST_DIVISOR = 10
"""A MODIS scale of this size or more is a number to divide by, as 10000 is in MOD13."""

_MOST_FLAGS = 16
"""A product has at most this many flag values outside its valid range."""


@dataclass(frozen=True)
class Encoding:
    """What a file states about one band. A real value is the stored one × `scale` + `offset`."""

    nodata: tuple[float, ...]
    """The stored values that are missing."""
    valid_range: tuple[float, float] | None
    """The lowest and the highest stored value that is not missing."""
    scale: float
    offset: float
    nodata_ranges: Floats
    """The real values that the user set as nodata in QGIS, as rows of (lowest, highest)."""
    is_complete: bool
    """Whether the file says that it has no other missing values, so that none are guessed."""


def _numbers(tags: Mapping[str, str], key: str) -> list[float]:
    """Return the numbers in a tag such as "{0,100}" or "0, 100"."""
    texts = re.findall(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", tags.get(key, ""))
    return [float(text) for text in texts]


def _valid_range(tags: Mapping[str, str]) -> tuple[float, float] | None:
    ends = _numbers(tags, "valid_range")
    if len(ends) != 2:
        lowest, highest = _numbers(tags, "valid_min"), _numbers(tags, "valid_max")
        if not lowest and not highest:
            return None
        ends = [min(lowest, default=-np.inf), max(highest, default=np.inf)]
    return (ends[0], ends[1]) if ends[0] < ends[1] else None


def _nodata_ranges(text: str, name: str) -> Floats:
    try:
        ranges = np.reshape(json.loads(text), (-1, 2))
        return np.where(np.isnan(ranges), (-np.inf, np.inf), ranges)
    except (ValueError, TypeError) as error:
        raise Refusal(f"The tag {NODATA_TAG} in {name} is damaged; remove it.") from error


def encodings(dataset: Any, name: str) -> dict[int, Encoding]:
    """Return the encoding of each band of a rasterio dataset, by the band's number.

    Besides GDAL's own nodata value, the tags of the CF conventions count. GDAL copies them from
    NetCDF and HDF files into a GeoTIFF, and does not apply them there.
    """
    shared_tags = {key.casefold(): value for key, value in dataset.tags().items()}
    product = f"{shared_tags.get('shortname', '')} {file_name(dataset.name)}"
    is_own_result = "terrasigma_role" in shared_tags
    stated = zip(dataset.indexes, dataset.nodatavals, dataset.scales, dataset.offsets, strict=True)
    by_band = {}
    for band, nodata, scale, offset in stated:
        tags = shared_tags | {key.casefold(): value for key, value in dataset.tags(band).items()}
        user_ranges = tags.get(NODATA_TAG.casefold())
        missing = [] if nodata is None or np.isnan(nodata) else [nodata]
        if user_ranges != "[]":
            missing += _numbers(tags, "missing_value") + _numbers(tags, "_fillvalue")
        if scale >= _LEAST_DIVISOR and _MODIS_PRODUCT.search(product):
            scale, offset = 1 / scale, -offset / scale
        by_band[band] = Encoding(
            tuple(dict.fromkeys(missing)),
            _valid_range(tags),
            scale,
            offset,
            _nodata_ranges(user_ranges or "[]", name),
            is_complete=is_own_result or user_ranges == "[]",
        )
    return by_band


def range_fits(valid_range: tuple[float, float], sample: Floats) -> bool:
    """Return whether a valid range describes a band's stored values, of which this is a sample.

    The tag often outlives a conversion to other units. Then the values outside the range are not a
    few whole numbers that serve as flags, but the data itself.
    """
    values = np.unique(sample[~np.isnan(sample)])
    outside = values[(values < valid_range[0]) | (values > valid_range[1])]
    if 2 * len(outside) <= len(values):
        return True
    return len(outside) <= _MOST_FLAGS and bool((outside == outside.round()).all())
