"""Widen or narrow a model until its intervals hold on held-out labels.

The factor goes into each member, so a member's own file is calibrated too, and the total variance
stays the sum of its two parts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from ...models.card import Target
from ..scores.forecasts import Forecasts

_INTERVALS = np.array([0.8, 0.9, 0.95])


def calibrate(spreads: Sequence[Tensor], predict: Callable[[], Forecasts]) -> float:
    """Set and return the `spreads` at which the 80, 90 and 95 % intervals hold on average.

    The members share it, since one fold alone may have too few labels to tell.
    """
    low, high = -9.0, 4.0
    for _ in range(13):
        middle = (low + high) / 2
        for spread in spreads:
            spread.fill_(np.exp(middle))
        covered = predict().coverage(_INTERVALS).mean()
        low, high = (middle, high) if covered < _INTERVALS.mean() else (low, middle)
    return float(np.exp(middle))


def normal_suffices(held_out: Forecasts, target: Target) -> bool:
    """Whether a normal curve with the same moments scores as well, and keeps clear of the bounds."""
    reach = 8 * np.sqrt(held_out.variance)
    if target.low is not None and (held_out.mean - reach < target.low).any():
        return False
    if target.high is not None and (held_out.mean + reach > target.high).any():
        return False
    return held_out.as_normal().crps() <= 1.001 * held_out.crps()
