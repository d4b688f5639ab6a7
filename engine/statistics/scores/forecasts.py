"""Labels together with the distributions that were forecast for them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ....models.format.card import Scores
from ....models.format.knots import normal_knots
from ...support.arrays import Floats, Mask
from ..mixtures import Mixture
from .formulas import CRPS_LEVELS, crps_from_quantiles
from .scorer import Forecast, Scorer


@dataclass(frozen=True)
class Forecasts:
    """The labels of many samples, and the mean, variance and distribution forecast for each."""

    labels: Floats
    mean: Floats
    variance: Floats
    mixture: Mixture

    def where(self, rows: Mask) -> Forecasts:
        """Return only these samples."""
        mixture = replace(self.mixture, knots=self.mixture.knots[..., rows])
        return Forecasts(self.labels[rows], self.mean[rows], self.variance[rows], mixture)

    def pit(self) -> Floats:
        """Return each label's probability integral transform (PIT): P(Y ≤ label)."""
        return self.mixture.pit(self.labels, np.random.default_rng(0))

    def coverage(self, intervals: Floats) -> Floats:
        """Return the share of the labels in each central interval, such as 0.9 for the 90 % one.

        A label on a bound counts by the share of that bound's probability that is in the interval.
        """
        inside: Floats = (np.abs(self.pit() - 0.5) <= intervals[:, None] / 2).mean(axis=1)
        return inside

    def crps(self) -> float:
        """Return the mean continuous ranked probability score (CRPS)."""
        quantiles = self.mixture.quantiles(CRPS_LEVELS)
        return float(crps_from_quantiles(quantiles, CRPS_LEVELS, self.labels).mean())

    def as_normal(self) -> Forecasts:
        """Return a copy with unbounded normal distributions of the same means and variances."""
        mixture = Mixture(normal_knots(self.mean, self.variance)[None])
        return Forecasts(self.labels, self.mean, self.variance, mixture)

    def scores(self) -> Scores:
        """Return the scores that a model's card holds."""
        scorer = Scorer(CRPS_LEVELS)
        scorer.add(
            Forecast(self.mean, self.variance, self.mixture.quantiles(CRPS_LEVELS)), self.labels
        )
        return scorer.summary() | {"coverage_90": float(self.coverage(np.array([0.9]))[0])}
