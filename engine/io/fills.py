"""Recognise fill values: numbers such as -9999 that stand for "no value" although no tag says so.

A number is taken for a fill value only if it is one of the customary codes, and if it lies far
outside all the other values. So -99 is dropped from rain, and kept among depths of -98 and -97.
"""

from __future__ import annotations

import re

import numpy as np

from ..support.arrays import Floats

_CODES = re.compile(
    r"-?99+(\.9+)?|-9998|-888+8|-7777+|-6999|-3276[78]|32767|6553[45]"
    r"|-?2\.147484e\+09|4\.294967e\+09"  # These are the limits of 32-bit integers.
    r"|-?(1|9\.9+|9\.96921|1\.70141)e\+[123]\d"  # NetCDF uses 9.96921e36, and Surfer 1.70141e38.
)
"""Matches the customary codes, written with seven significant digits."""

_REPEATED = 3
"""A code that occurs this often is unlikely to be a measurement that hit it by chance."""

_FAR_IF_REPEATED = 1.5
_FAR_IF_RARE = 2.5
"""A code is far outside if it is this many times as far from zero as any value on its side."""

_STRAY_SHARE = 0.05
"""Resampling leaves stray values beside a fill value. They may be this share of its count."""

_VARIED = 10
"""Data with fewer different values than this may be classes, of which the code may be one."""


def is_code(value: float, also: float | None = None) -> bool:
    """Return whether a number is one of the customary codes for "no value", or equals `also`."""
    return value == also or _CODES.fullmatch(f"{value:.7g}") is not None


def find_fills(values: Floats, also: float | None = None) -> list[float]:
    """Return the fill values among the values of one band or field. NaN is ignored.

    `also` is a further code to consider, such as 255 for a raster of bytes.
    """
    others = values[~np.isnan(values)]
    counts: dict[float, int] = {}
    while others.size:
        codes = {float(end) for end in (others.min(), others.max()) if is_code(end, also)}
        if not codes:
            break
        for code in codes:
            is_this_code = others == code
            counts[code] = int(is_this_code.sum())
            others = others[~is_this_code]
    return [code for code, count in counts.items() if _is_far_outside(code, count, others)]


def _is_far_outside(code: float, count: int, others: Floats) -> bool:
    """Return whether a code that occurs `count` times cannot be a value like the `others`."""
    is_implausible = code <= -999 or code >= 1e10
    if not others.size:
        return is_implausible
    factor = _FAR_IF_REPEATED if count >= _REPEATED else _FAR_IF_RARE
    near = np.count_nonzero(others <= code / factor if code < 0 else others >= code / factor)
    if is_implausible:
        return bool(near <= _STRAY_SHARE * count)
    if near:
        return False
    if code < 0 and others.min() > code / 10:
        return True
    if code >= 9999:
        return bool(others.any())  # A mask may consist of 0 and its type's largest number.
    if 0 < code < 999 and count < _REPEATED:  # One downpour of 99 mm is real.
        return False
    return len(np.unique(others)) >= _VARIED
