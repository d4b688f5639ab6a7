"""Design-based estimators for a stratified random sample (Olofsson et al. 2014, Stehman 2014).

A simple random sample has one stratum. Each function takes one value for each sample unit. A sample
is a tiny part of a map's pixels, so there is no correction for a finite population.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..support.arrays import Floats, Integers, Mask


class Estimated(NamedTuple):
    value: float
    error: float
    """The standard error."""

    def times(self, factor: float) -> Estimated:
        return Estimated(self.value * factor, self.error * factor)


UNKNOWN = Estimated(math.nan, math.nan)


@dataclass(frozen=True)
class Design:
    """How a sample was drawn. Every stratum has at least one unit."""

    strata: Integers
    """The index of each unit's stratum."""
    shares: Floats
    """Each stratum's share of the area."""

    @cached_property
    def counts(self) -> Integers:
        return np.bincount(self.strata, minlength=len(self.shares))

    @cached_property
    def weights(self) -> Floats:
        """The share of the area that each unit stands for."""
        weights: Floats = (self.shares / self.counts)[self.strata]
        return weights

    def _deviations(self, values: Floats) -> Floats:
        deviations: Floats = values - (np.bincount(self.strata, values) / self.counts)[self.strata]
        return deviations

    def mean(self, values: Floats | Mask) -> Estimated:
        """Return the mean over the whole area.

        A stratum with one unit shows no variance. It gets the largest of any stratum, or that of the
        whole sample if that is larger.
        """
        numbers = values.astype(float)
        squares = np.bincount(self.strata, np.square(self._deviations(numbers)))
        variances = squares / np.maximum(self.counts - 1, 1)
        variances[self.counts == 1] = max(variances.max(), numbers.var())
        variance = (np.square(self.shares) * variances / self.counts).sum()
        return Estimated(float((self.weights * numbers).sum()), math.sqrt(variance))

    def ratio(self, numerators: Floats | Mask, denominators: Mask) -> Estimated:
        """Return the ratio of two means, such as the mean within a zone, or a class's accuracy."""
        whole = self.mean(denominators).value
        if not whole:
            return UNKNOWN
        ratio = self.mean(numerators).value / whole
        error = self.mean(numerators - ratio * denominators).error / whole
        return Estimated(ratio, error if denominators.sum() > 1 else math.nan)

    def largest_unseen(self, is_found: Mask, is_inside: Mask) -> float:
        """Return the largest share of a zone that one unit stands for, in a stratum with no find."""
        has_none = np.bincount(self.strata, is_found & is_inside) == 0
        weights = self.weights[is_inside] / self.weights[is_inside].sum()
        return float(weights[has_none[self.strata[is_inside]]].max(initial=0))

    def slope(self, observed: Floats, mapped: Floats) -> float:
        """Return the slope on the map that makes the assisted estimate's variance least."""
        weights = np.square(self.weights)
        x, y = self._deviations(mapped), self._deviations(observed)
        spread = (weights * x * x).sum()
        return float((weights * x * y).sum() / spread) if spread > 0 else 0

    def assisted(
        self, observed: Floats, mapped: Floats, map_mean: float, is_inside: Mask
    ) -> Estimated:
        """Return the regression estimate of the mean in a zone, where the map's mean is `map_mean`.

        The slope comes from the whole sample. The error allows for its being estimated.
        """
        slope = self.slope(observed, mapped)
        rest = self.ratio((observed - slope * mapped) * is_inside, is_inside)
        degrees = len(observed) - len(self.shares)
        if degrees < 3:
            return Estimated(slope * map_mean + rest.value, math.nan)
        widening = math.sqrt(degrees / (degrees - 2))
        return Estimated(slope * map_mean + rest.value, rest.error * widening)
