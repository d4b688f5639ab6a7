"""Calibration: widen or narrow a model's distributions until its intervals hold."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from ...models.format.knots import KNOTS
from ..support.arrays import Floats, Integers, Mask
from .coverage import Evidence, normal_scores
from .scores.forecasts import Forecasts

_INTERVALS = np.array([0.8, 0.9, 0.95])

_LOG_FACTOR_RANGE = (-9.0, 4.0)
"""The natural logarithm of the factor is sought in this range."""

_BISECTION_STEPS = 13

_NODES = (0.05, 0.5, 0.95)
"""The factors are fitted at these quantiles of the map's values, and are linear between them."""

_LEAST_NODE_STEP = 0.01
"""Nodes must lie apart by this share of the usual gap between knots. A flat map gets only one."""

_UNITS_FOR_A_NODE, _UNITS_FOR_A_SIDE = 12, 60
"""With this many independent units, a node or one of its sides is half free of the common factor."""

_REFINEMENTS = 6
_GROUPS = 5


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


@dataclass(frozen=True)
class Spread:
    """Factors on a distribution's width below and above its median, which depend on the median."""

    nodes: Floats
    """Some medians, in rising order."""
    factors: Floats
    """The factors at those medians, as (side, node). The lower side comes first."""

    def times(self, factor: float) -> Spread:
        return replace(self, factors=self.factors * factor)

    def applied(self, forecasts: Forecasts) -> Forecasts:
        """Return one member's forecasts with their knots moved. The moments stay as they are."""
        knots = forecasts.mixture.knots
        medians = knots[0, KNOTS // 2]
        below, above = (np.interp(medians, self.nodes, side).astype("f4") for side in self.factors)
        moved = medians + (knots - medians) * np.where(knots < medians, below, above)
        return replace(forecasts, mixture=replace(forecasts.mixture, knots=moved))


def _log_shortfall(scores: Floats, weights: Floats, levels: Floats) -> float:
    """Return the logarithm of how much further out the scores' quantiles lie than a normal's."""
    found = np.quantile(scores, levels, weights=weights + 1e-9, method="inverted_cdf")
    return float(np.log(np.clip((found / ndtri(levels)).mean(), 0.4, 2.5)))


@dataclass(frozen=True)
class Calibrator:
    """Fits a `Spread` to held-out labels, each of which one member has forecast."""

    forecasts: Forecasts
    blocks: Integers
    units: Integers
    has_levels: bool = True
    """Whether the factor may depend on the median."""
    has_sides: bool = True
    """Whether the two sides may have different factors."""

    def _where(self, rows: Mask) -> Calibrator:
        forecasts = self.forecasts.where(rows)
        return replace(self, forecasts=forecasts, blocks=self.blocks[rows], units=self.units[rows])

    def fit(self) -> Spread:
        """Return the spread at which the intervals hold, for low and for high values alike.

        It is a little wider where the labels are too few to tell it exactly.
        """
        forecasts = self.forecasts
        medians = forecasts.mixture.knots[0, KNOTS // 2]
        nodes = np.quantile(medians, _NODES if self.has_levels else [0.5])
        least_step = _LEAST_NODE_STEP * np.diff(forecasts.mixture.knots, axis=1).mean()
        nodes = nodes[np.diff(nodes, prepend=-np.inf) > least_step]
        shape = Spread(nodes, np.ones((2, len(nodes))))

        def fitted(shape: Spread) -> Spread:
            return shape.times(spread_factor(lambda factor: shape.times(factor).applied(forecasts)))

        spread = fitted(shape)
        evidence = Evidence.of(spread.applied(forecasts), self.blocks, self.units)
        if len(nodes) > 1:
            spread = fitted(self._refined(spread, medians, evidence.independent_units))
        return spread.times(evidence.margin)

    def _refined(self, common: Spread, medians: Floats, independent_units: float) -> Spread:
        """Let each node and side depart from the common factor, as far as the labels justify."""
        weights = [np.interp(medians, common.nodes, own) for own in np.eye(len(common.nodes))]
        units = independent_units * np.mean(weights, axis=1)
        upper_levels = (1 + _INTERVALS) / 2
        # These two are logarithms: of each node's factor, and of its upper side over that.
        widths, tilts = np.zeros((2, len(weights)))
        spread = common
        for _ in range(_REFINEMENTS):
            scores = normal_scores(spread.applied(self.forecasts))
            for node, own in enumerate(weights):
                widths[node] += _log_shortfall(
                    np.r_[scores, -scores], np.r_[own, own], upper_levels
                )
                if self.has_sides:
                    above, below = (_log_shortfall(s, own, upper_levels) for s in (scores, -scores))
                    tilts[node] += (above - below) / 2
            widths *= units / (units + _UNITS_FOR_A_NODE)
            tilts *= units / (units + _UNITS_FOR_A_SIDE)
            spread = replace(
                common, factors=common.factors * np.exp([widths - tilts, widths + tilts])
            )
        return spread

    def tested(self) -> Forecasts:
        """Return the forecasts, each calibrated only on labels of other blocks.

        Labels would always agree with a spread that was fitted to themselves.
        """
        groups = np.unique(self.blocks, return_inverse=True)[1] % _GROUPS
        knots = self.forecasts.mixture.knots.copy()
        for group in np.unique(groups) if groups.any() else ():
            is_tested = groups == group
            spread = self._where(~is_tested).fit()
            knots[..., is_tested] = spread.applied(self.forecasts.where(is_tested)).mixture.knots
        return replace(self.forecasts, mixture=replace(self.forecasts.mixture, knots=knots))
