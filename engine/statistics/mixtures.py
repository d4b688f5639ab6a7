"""The distribution of an ensemble: the mixture of its members' distributions, with equal weights.

`models/format/knots.py` says how knots describe one member's distribution.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy  # It loads scipy.special on first use, which a job without quantiles never makes.

from ...models.format.knots import SCORES, STEP, interpolation
from ..support.arrays import Floats

_TINY = np.float32(1e-30)


@dataclass(frozen=True)
class Mixture:
    """The equal-weight mixture of the members, at many pixels."""

    knots: Floats
    """(member, knot, pixel)."""
    low: float | None = None
    high: float | None = None

    def _scores(self, values: Floats | float) -> Floats:
        """Each member's normal score at which q reaches the values: (member, pixel)."""
        ramps = (values - self.knots[:, :-1]) / np.maximum(np.diff(self.knots, axis=1), _TINY)
        np.minimum(ramps[:, :-1], 1, out=ramps[:, :-1])
        np.maximum(ramps[:, 1:], 0, out=ramps[:, 1:])
        scores: Floats = ramps.sum(axis=1) * STEP + float(SCORES[0])
        return scores

    def below(self, values: Floats | float) -> Floats:
        """P(q(Z) < value): the distribution function before the clip."""
        with np.errstate(over="ignore"):
            shares: Floats = scipy.special.ndtr(self._scores(values)).mean(axis=0)
        return shares

    def exceedance(self, threshold: float) -> Floats:
        """P(Y ≥ t), and P(Y > 0) at t = 0."""
        shares = 1 - self.below(threshold)
        strict = threshold == 0
        if self.low is not None and (
            threshold < self.low or (threshold == self.low and not strict)
        ):
            return shares * 0 + 1
        if self.high is not None and (threshold > self.high or (threshold == self.high and strict)):
            return shares * 0
        return shares

    def quantiles(self, levels: Sequence[float]) -> Floats:
        """(level, pixel)."""
        scores = scipy.special.ndtri(np.asarray(levels, float))

        if len(self.knots) == 1:
            found: Floats = interpolation(scores).astype(self.knots.dtype) @ self.knots[0]
        else:
            from .inversion import solve

            found = solve(
                np.ascontiguousarray(self.knots, np.float32), np.asarray(levels, float), scores
            )
        order = np.argsort(scores)
        for lower, higher in pairwise(order):  # which rounding could have swapped
            np.maximum(found[lower], found[higher], out=found[higher])
        bounds: Any = self.low, self.high
        if bounds != (None, None):
            found.clip(*bounds, out=found)
        return np.asarray(found)

    def pit(self, observed: Floats, generator: np.random.Generator) -> Floats:
        """P(Y ≤ observed), drawn at random within a mass: uniform for a calibrated forecast."""
        shares, draws = self.below(observed), generator.random(observed.shape)
        if self.low is not None:
            shares = np.where(observed <= self.low, draws * shares, shares)
        if self.high is not None:
            shares = np.where(observed >= self.high, shares + draws * (1 - shares), shares)
        return shares
