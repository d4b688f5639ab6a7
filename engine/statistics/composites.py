"""What a composite makes of each pixel's values over time. Arrays are (date, row, column)."""

from __future__ import annotations

from calendar import monthrange
from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np

from ..support.arrays import Floats

_DAYS_IN_A_YEAR = 365


def percentiles(values: Floats, wanted: Sequence[float]) -> Floats:
    """Return what `numpy.nanpercentile` does along the first axis, many times faster."""
    lasts = np.maximum(len(values) - 1 - np.isnan(values).sum(axis=0, dtype=np.int32).ravel(), 0)
    ordered = values.reshape(len(values), -1).T.copy()
    ordered.sort()  # This puts NaN last.
    starts = np.arange(0, ordered.size, len(values))
    results = np.empty((len(wanted), len(ordered)), np.float32)
    for result, percentile in zip(results, wanted, strict=True):
        places = lasts * (percentile / 100)
        below = places.astype(np.int32)
        shares = (places - below).astype(np.float32)
        low, high = ordered.take(starts + below), ordered.take(starts + below + (shares > 0))
        result[:] = low * (1 - shares) + high * shares
    return results.reshape(-1, *values.shape[1:])


def _part_of_year(day: date) -> float:
    """Return how far into its year the middle of a day is. All months count as equally long."""
    return (day.month - 1 + (day.day - 0.5) / monthrange(day.year, day.month)[1]) / 12


def period_of(day: date, periods: int) -> int:
    """Return the period of the calendar year that a day lies in, counted from 0."""
    return int(_part_of_year(day) * periods)


def first_days(periods: int) -> list[date]:
    """Return the first day of each period, in a year that is not a leap year."""
    days = [date(2001, 1, 1) + timedelta(number) for number in range(_DAYS_IN_A_YEAR)]
    by_period = {period_of(day, periods): day for day in reversed(days)}
    return [by_period[period] for period in range(periods)]


def _opening_period(days: Sequence[date], periods: int) -> int:
    """Return the period with which time begins, for filling gaps.

    Scenes of one year may run from autumn to summer. Time then begins between the last and the first.
    """
    if (max(days) - min(days)).days >= _DAYS_IN_A_YEAR:
        return 0
    first, last = period_of(min(days), periods), period_of(max(days), periods)
    return (first - max(0, (first - last) % periods - 1) // 2) % periods


def _filled(values: Floats) -> Floats:
    """Fill gaps linearly from the values on both sides, and those at the ends with the nearest."""
    steps = np.arange(len(values), dtype=np.int8)[:, None, None]
    is_known = ~np.isnan(values)
    before = np.maximum.accumulate(np.where(is_known, steps, -1))
    after = np.minimum.accumulate(np.where(is_known, steps, len(values))[::-1])[::-1]
    before = np.where(before < 0, np.minimum(after, len(values) - 1), before)
    after = np.where(after == len(values), before, after)
    low, high = (np.take_along_axis(values, own, 0) for own in (before, after))
    shares = (steps - before) / np.maximum(after - before, 1).astype(np.float32)
    filled: Floats = low + (high - low) * shares
    return filled


def series(values: Floats, days: Sequence[date], periods: int) -> Floats:
    """Return the median in each period of the calendar year, with gaps filled in time."""
    of_days = np.array([period_of(day, periods) for day in days])
    medians = np.full((periods, *values.shape[1:]), np.nan, np.float32)
    for period in np.unique(of_days):
        medians[period] = percentiles(values[of_days == period], [50])[0]
    opening = _opening_period(days, periods)
    return np.roll(_filled(np.roll(medians, -opening, 0)), opening, 0)
