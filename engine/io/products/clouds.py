"""Read a cloud mask, whether it holds plain values, Sentinel-2's classes or bit-packed flags."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from ...support.arrays import Floats, Mask
from ...support.names import file_name
from ..rasters.reading import Raster

_LANDSAT_BITS = {0: (0,), 1: (8,), 2: (10,), 3: (8, 9), 4: (3,), 5: (11,), 7: (6,)}
"""For each bit of QA_PIXEL, the classes of Sentinel-2's scene classification that it stands for.

The bits mean fill, the edge of a cloud, cirrus, cloud, shadow, snow and water.
"""

_HLS_BITS = {0: (10,), 1: (8, 9), 2: (8,), 3: (3,), 4: (11,), 5: (6,)}
"""Likewise for HLS's Fmask. Its bits mean cirrus, cloud, beside a cloud, shadow, snow and water."""


def _flag_bits(mask: Raster) -> dict[int, tuple[int, ...]] | None:
    name = f"{file_name(mask.path)} {mask.names[0]}"
    if re.search(r"(?i)QA.?PIXEL", name):
        return _LANDSAT_BITS
    return _HLS_BITS if re.search(r"(?i)HLS.*Fmask", name) else None


def cloud_test(
    mask: Raster, classes: Sequence[int], values: Sequence[float] | None = None
) -> Callable[[Floats], Mask]:
    """Return a function that tells which of a cloud mask's values are to be dropped.

    They are the given `values`, if any. A product's own mask is recognised by its name, and its
    flags are dropped if they stand for one of these `classes`. In any other mask, all but 0 is cloud.
    """
    if values:
        return lambda pixels: np.isin(pixels, values)
    if bits := _flag_bits(mask):
        dropped = sum(1 << bit for bit, meant in bits.items() if set(meant) & set(classes))
        return lambda pixels: np.nan_to_num(pixels).astype(np.int64) & dropped != 0
    if re.search(r"(?i)(?<![a-z])SCL(?![a-z])", f"{file_name(mask.path)} {mask.names[0]}"):
        return lambda pixels: np.isin(pixels, classes)
    return lambda pixels: np.abs(pixels) > 0
