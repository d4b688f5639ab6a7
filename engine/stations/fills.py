"""Recognise fill values, such as -999, in the fields of a table of forecasts.

A new table may have too few rows to show what is usual. So the ranges in training count as
evidence, and the members of the ensemble are evidence for each other.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...models.format.card import Range
from ..io.fills import find_fills, is_code
from ..io.tables.missing import is_any_of
from ..support.arrays import Floats, Integers, Mask

POSSIBLE = {"longitude": (-360, 360), "latitude": (-90, 90), "height": (-900, 9000)}
"""The lowest and the highest value that each coordinate of a station can have."""

_VALUES_FOR_A_RANGE = 20
"""A range in training is represented by this many evenly spaced values."""

_SMALL_CODES = (99, 99.9, 99.99)
_FAR_MEMBER = 2.5
"""A member with a small code is missing if that is this many times as high as any other value."""

_NEAR_FORECAST = 1.5
"""An observation is real if it is within this factor of its forecast."""


def fill_codes(values: Floats, trained: Sequence[Range], known: Sequence[float]) -> list[float]:
    """Return the fill values of a field, or of several fields that hold the same quantity.

    `trained` are their ranges in training, and `known` are the fill values that they had there.
    """
    usual = [np.linspace(own.low, own.high, _VALUES_FOR_A_RANGE) for own in trained]
    found = find_fills(np.concatenate([values.ravel(), *usual], dtype=values.dtype))
    codes = {float(f"{code:.7g}") for code in (*found, *known)}
    return sorted(code for code in codes if not any(own.low <= code <= own.high for own in trained))


def lone_member_codes(members: Floats, trained: Sequence[Range]) -> list[float]:
    """Return the codes such as 99 that no other member comes near, even if they occur only once.

    One observation of 99 mm may be a downpour, but then the other members would be high too.
    """
    is_small_code = is_any_of(members, _SMALL_CODES)
    if not is_small_code.any():
        return []
    others = np.r_[members[~is_small_code & ~np.isnan(members)], [own.high for own in trained]]
    return [code for code in _SMALL_CODES if len(others) and code > _FAR_MEMBER * others.max()]


def impossible_codes(values: Floats, coordinate: str) -> list[float]:
    """Return the customary codes among the values that this coordinate cannot have."""
    low, high = POSSIBLE[coordinate]
    outside = np.unique(values[(values < low) | (values > high)])
    return list(filter(is_code, outside.tolist()))


def agrees_with_forecast(observed: Floats, forecast: Floats) -> Mask:
    """Return which observations are near their forecasts, and so are real whatever their number."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = forecast / observed
    return (ratio > 1 / _NEAR_FORECAST) & (ratio < _NEAR_FORECAST)


def is_constant_at_stations(values: Floats, stations: Integers) -> bool:
    """Return whether a field describes the stations: it differs between them, but not in time."""
    is_known = ~np.isnan(values)
    values, stations = values[is_known], stations[is_known]
    _, first_rows, station_of_row = np.unique(stations, return_index=True, return_inverse=True)
    is_constant = (values == values[first_rows][station_of_row]).all()
    return bool(is_constant and len(first_rows) < len(values) and np.ptp(values) > 0)


def is_stations_own(values: Floats, stations: Integers) -> Mask:
    """Return which values are a possible height or depth that a station has in all its rows."""
    lowest, highest = np.full((2, stations.max() + 1), np.nan)
    np.fmin.at(lowest, stations, values)
    np.fmax.at(highest, stations, values)
    low, high = POSSIBLE["height"]
    is_own: Mask = (lowest == highest)[stations] & (values >= low) & (values <= high)
    return is_own
