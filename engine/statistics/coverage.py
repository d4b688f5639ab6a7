"""How much some held-out labels can tell about the coverage of error bars.

Labels that lie together share their errors, so a thousand of them may tell no more than ten
independent ones. That number comes from how much the blocks of ground differ from each other.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from ..support.arrays import Floats, Integers
from .scores.forecasts import Forecasts

_EXTREME_SHARE = 1e-3
"""A label counts as no more extreme than one in this many."""

_LEVEL = 0.975
"""The upper level of a 95 % confidence interval."""

_FEWEST_DEGREES = 5
"""This limits the margin to about a fifth."""


def normal_scores(forecasts: Forecasts) -> Floats:
    """Return each label's error on a scale where calibrated forecasts give a standard normal."""
    scores: Floats = ndtri(forecasts.pit().clip(_EXTREME_SHARE, 1 - _EXTREME_SHARE))
    return scores


@dataclass(frozen=True)
class Evidence:
    """The weight of some labels, which lie in this many `blocks`."""

    independent_units: float
    """This many independent labels would tell as much about the size of the errors."""
    blocks: int

    @classmethod
    def of(cls, forecasts: Forecasts, blocks: Integers, units: Integers) -> Evidence:
        """`blocks` and `units` hold the block and the label unit of each label."""
        sizes = np.abs(normal_scores(forecasts))
        sums = np.bincount(np.unique(blocks, return_inverse=True)[1], sizes - sizes.mean())
        if len(sums) < 2:
            return cls(1, 1)
        variance_of_mean = np.square(sums).sum() * len(sums) / (len(sums) - 1) / len(sizes) ** 2
        count = sizes.var() / max(variance_of_mean, 1e-12)
        return cls(float(np.clip(count, 1, len(np.unique(units)))), len(sums))

    @property
    def _cautious_units(self) -> float:
        """Fewer units, because their number is itself uncertain (Korn and Graubard 1998)."""
        ratio = ndtri(_LEVEL) / stdtrit(max(1, self.blocks - 1), _LEVEL)
        return float(self.independent_units * ratio**2)

    @property
    def margin(self) -> float:
        """The factor by which a 90 % interval must grow because its width is only estimated."""
        return float(stdtrit(max(_FEWEST_DEGREES, self._cautious_units), 0.95) / ndtri(0.95))

    def interval(self, share: float) -> tuple[float, float]:
        """Return Wilson's 95 % confidence interval for a share of the labels."""
        weight = float(ndtri(_LEVEL)) ** 2 / self._cautious_units
        middle = (share + weight / 2) / (1 + weight)
        half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
        return middle - half, middle + half
