"""Calibration: widen or narrow a model's distributions until its intervals hold."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .scores.forecasts import Forecasts

_INTERVALS = np.array([0.8, 0.9, 0.95])

_LOG_FACTOR_RANGE = (-9.0, 4.0)
"""The natural logarithm of the factor is sought in this range."""

_BISECTION_STEPS = 13


def spread_factor(forecast: Callable[[float], Forecasts]) -> float:
    """Return the factor on the spread at which the 80, 90 and 95 % intervals hold on average.

    An interval holds if it contains the stated share of the labels. `forecast` takes a factor, and
    returns the held-out labels with their distributions at that factor.
    """
    low, high = _LOG_FACTOR_RANGE
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if forecast(math.exp(middle)).coverage(_INTERVALS).mean() < _INTERVALS.mean():
            low = middle
        else:
            high = middle
    return math.exp(middle)
