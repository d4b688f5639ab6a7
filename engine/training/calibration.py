"""Widen or narrow the members until their intervals hold on held-out labels.

The factor goes into each member, so a member's own file is calibrated too, and the total variance
stays the sum of its two parts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...models.card import Scores, Target
from ...models.distributions import Mixture, normal_knots
from ...models.heads import Head
from ..arrays import Floats
from ..scores.formulas import CRPS_LEVELS, crps_from_quantiles
from .learner import Learner
from .validation import HeldOut

_INTERVALS = np.array([0.8, 0.9, 0.95])


@dataclass(frozen=True)
class Forecasts:
    """One target's held-out labels, and what was predicted for each."""

    labels: Floats
    mean: Floats
    variance: Floats
    mixture: Mixture

    def pit(self) -> Floats:
        return self.mixture.pit(self.labels, np.random.default_rng(0))

    def coverage(self, intervals: Floats) -> Floats:
        """A label on a bound counts by the share of that bound's mass which is in the interval."""
        inside: Floats = (np.abs(self.pit() - 0.5) <= intervals[:, None] / 2).mean(axis=1)
        return inside

    def crps(self) -> float:
        quantiles = self.mixture.quantiles(CRPS_LEVELS)
        return float(crps_from_quantiles(quantiles, CRPS_LEVELS, self.labels).mean())

    def as_normal(self) -> Forecasts:
        mixture = Mixture(normal_knots(self.mean, self.variance)[None])
        return Forecasts(self.labels, self.mean, self.variance, mixture)

    def scores(self) -> Scores:
        errors, spread = (
            self.mean.astype(float) - self.labels,
            float(self.labels.astype(float).var()),
        )
        return {
            "count": len(errors),
            "rmse": float(np.sqrt(np.square(errors).mean())),
            "mae": float(np.abs(errors).mean()),
            "bias": float(errors.mean()),
            "r2": 1 - float(np.square(errors).mean()) / spread if spread else None,
            "crps": self.crps(),
            "coverage_90": float(self.coverage(np.array([0.9]))[0]),
        }


def forecasts(learners: Sequence[Learner], held: HeldOut, target: int) -> Forecasts:
    described = [learner.describe(raw) for learner, raw in zip(learners, held.raw, strict=True)]
    means, variances, knots = (np.concatenate(parts, 1) for parts in zip(*described, strict=True))
    truth = np.concatenate([own[target] for own in held.labels])
    known, bounds = ~np.isnan(truth), learners[0].average.targets[target]
    own = knots.reshape(len(means), -1, len(truth))[target][None, :, known]
    mixture = Mixture(own, bounds.low, bounds.high)
    return Forecasts(truth[known], means[target, known], variances[target, known], mixture)


def calibrate(heads: Sequence[Head], predict: Callable[[], Forecasts]) -> float:
    """Set and return the heads' spread at which the 80, 90 and 95 % intervals hold on average.

    The members share it, since one fold alone may have too few labels to tell.
    """
    low, high = -9.0, 4.0
    for _ in range(13):
        middle = (low + high) / 2
        for head in heads:
            head.spread.fill_(np.exp(middle))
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
