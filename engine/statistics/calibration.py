"""Calibration: widen or narrow a model's distributions until its intervals hold."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .scores.forecasts import Forecasts

_INTERVALS = np.array([0.8, 0.9, 0.95])
_LOWEST_LOG_FACTOR, _HIGHEST_LOG_FACTOR, _HALVINGS = -9.0, 4.0, 13


def spread_factor(forecast: Callable[[float], Forecasts]) -> float:
    """Return the factor on the spread at which the 80, 90 and 95 % intervals hold on average.

    `forecast` gives the held-out labels with their distributions at any factor.
    """
    low, high = _LOWEST_LOG_FACTOR, _HIGHEST_LOG_FACTOR
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if forecast(math.exp(middle)).coverage(_INTERVALS).mean() < _INTERVALS.mean():
            low = middle
        else:
            high = middle
    return math.exp(middle)
