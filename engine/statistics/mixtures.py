"""The distribution of an ensemble: the mixture of its members' distributions, with equal weights.

`models/format/knots.py` says how knots describe one member's distribution. In short, a member's
value is Y = clip(q(Z), low, high), where Z is standard normal and q is linear between the knots.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy  # This loads scipy.special on first use, so a job without quantiles never does.

from ...models.format.knots import SCORES, STEP, interpolation
from ..support.arrays import Floats

_LEAST_GAP = np.float32(1e-30)
"""The gap between two knots counts as at least this, to avoid a division by zero."""


@dataclass(frozen=True)
class Mixture:
    """The equal-weight mixture of the members, at many pixels."""

    knots: Floats
    """The members' knots, with the shape (member, knot, pixel)."""
    low: float | None = None
    """The lower bound of the values, if there is one."""
    high: float | None = None
    """The upper bound of the values, if there is one."""

    def _normal_scores(self, values: Floats | float) -> Floats:
        """Return the z at which each member's q(z) equals the values, as (member, pixel)."""
        # Each ramp rises from 0 to 1 between two knots. The outer two go on beyond the knots.
        ramps = (values - self.knots[:, :-1]) / np.maximum(np.diff(self.knots, axis=1), _LEAST_GAP)
        np.minimum(ramps[:, :-1], 1, out=ramps[:, :-1])
        np.maximum(ramps[:, 1:], 0, out=ramps[:, 1:])
        scores: Floats = ramps.sum(axis=1) * STEP + float(SCORES[0])
        return scores

    def below(self, values: Floats | float) -> Floats:
        """Return P(q(Z) < value), which is the distribution function without the bounds."""
        with np.errstate(over="ignore"):
            probabilities: Floats = scipy.special.ndtr(self._normal_scores(values)).mean(axis=0)
        return probabilities

    def exceedance(self, threshold: float) -> Floats:
        """Return P(Y ≥ threshold) for each pixel. For a threshold of 0, return P(Y > 0)."""
        probabilities = 1 - self.below(threshold)
        strict = threshold == 0
        # Beyond a bound, the answer is 1 or 0. Multiplying by zero keeps missing pixels NaN.
        if self.low is not None and (
            threshold < self.low or (threshold == self.low and not strict)
        ):
            return probabilities * 0 + 1
        if self.high is not None and (threshold > self.high or (threshold == self.high and strict)):
            return probabilities * 0
        return probabilities

    def quantiles(self, levels: Sequence[float]) -> Floats:
        """Return the quantiles at these levels, with the shape (level, pixel)."""
        scores = scipy.special.ndtri(np.asarray(levels, float))

        if len(self.knots) == 1:
            quantiles: Floats = interpolation(scores).astype(self.knots.dtype) @ self.knots[0]
        else:
            from .inversion import mixture_quantiles

            quantiles = mixture_quantiles(
                np.ascontiguousarray(self.knots, np.float32), np.asarray(levels, float), scores
            )
        # Rounding could have put the quantiles of neighbouring levels in the wrong order.
        for lower, higher in pairwise(np.argsort(scores)):
            np.maximum(quantiles[lower], quantiles[higher], out=quantiles[higher])
        bounds: Any = self.low, self.high
        if bounds != (None, None):
            quantiles.clip(*bounds, out=quantiles)
        return np.asarray(quantiles)

    def pit(self, observed: Floats, generator: np.random.Generator) -> Floats:
        """Return the probability integral transform (PIT) of the observations: P(Y ≤ observed).

        It is uniform for a calibrated forecast. A bound has a probability mass of its own, so an
        observation on a bound gets a random value within that mass.
        """
        probabilities = self.below(observed)
        draws = generator.random(observed.shape)
        if self.low is not None:
            probabilities = np.where(observed <= self.low, draws * probabilities, probabilities)
        if self.high is not None:
            probabilities = np.where(
                observed >= self.high, probabilities + draws * (1 - probabilities), probabilities
            )
        return probabilities
