"""Heads. A head turns a network's raw outputs into a distribution, with its moments and losses.

Each head works on one target, in standardised label units. Its tensors have the axes
(batch, channel, pixel). `format/knots.py` says what the knots and their function q are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from ..format.knots import KNOTS, SCORES, STEP, interpolation

_LEAST_SD = 1e-4
"""The least standard deviation of a prediction, as a share of the labels' standard deviation."""

_BOUND_WEIGHT = 0.2
"""The weight of `Head.bound_score` beside the CRPS."""

_ON_BOUND = 1e-6
"""A label lies on a bound if it is no further inside than this."""

_CRPS_NODES = 16
"""The integral in the CRPS of knots is summed at this many normal scores."""

_CRPS_REACH = 3.2
"""The nodes of the CRPS lie between minus and plus this normal score."""

_LOG_SQRT_TWO_PI = math.log(math.tau) / 2


def _positive(raw: Tensor) -> Tensor:
    """Map any number to a positive one: exponentially for low values, and linearly for high ones.

    Softplus has the same shape, but runtimes do not fuse it with the operations around it.
    """
    return elu(raw - 0.4) + (1 + _LEAST_SD)


def normal_knots(mean: Tensor, sd: Tensor) -> Tensor:
    """Return the knots of normal distributions, as (batch, knot, pixel)."""
    return torch.cat([mean + sd * score for score in SCORES.tolist()], 1)


class Head(nn.Module):
    """What every head provides. `low` and `high` are the distribution's bounds, if it has any."""

    size: int
    """How many of the network's raw outputs the head takes."""
    medians: Sequence[float] = (0,)
    factors: Sequence[Sequence[float]] = ((1,), (1,))
    """Calibration sets these factors on the width below and above the median, at those medians."""

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        super().__init__()
        self.low, self.high = low, high

    def _factor(self, median: Tensor, side: int) -> Tensor | float:
        """Return the factor on the lower or the upper side. It is linear between the `medians`."""
        factor: Tensor | float = self.factors[side][0]
        steps = zip(pairwise(self.medians), pairwise(self.factors[side]), strict=True)
        for (start, end), (first, last) in steps:
            factor = (median.clamp(start, end) - start) * ((last - first) / (end - start)) + factor
        return factor

    def knots(self, raw: Tensor) -> Tensor:
        """Return the distribution's knots, as (batch, knot, pixel)."""
        raise NotImplementedError

    def moments(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance, each as (batch, 1, pixel)."""
        raise NotImplementedError

    def crps(self, raw: Tensor, labels: Tensor, shift: Tensor | float = 0.5) -> Tensor:
        """Return the continuous ranked probability score (CRPS) of each pixel.

        A head that sums an integral at evenly spaced nodes moves them by `shift`, which is a share
        of their spacing from 0 to 1.
        """
        raise NotImplementedError

    def likelihood(self, raw: Tensor, labels: Tensor) -> Tensor:
        """Return the negative log-likelihood of each pixel."""
        raise NotImplementedError

    def bound_score(self, raw: Tensor, labels: Tensor) -> Tensor:
        """Return the weighted Brier score of the event that a label lies on the lower bound.

        It is added to the CRPS. The CRPS hardly tells drizzle from no rain, so with the CRPS alone
        the probability of rain would be poorly fitted.
        """
        return raw.new_zeros(())


class Normal(Head):
    """A normal distribution. The first raw output is its mean, and the second sets its width."""

    size = 2

    def _sd(self, raw: Tensor) -> Tensor:
        return _positive(raw[:, 1:]) * self._factor(raw[:, :1], 0)

    def knots(self, raw: Tensor) -> Tensor:
        return normal_knots(raw[:, :1], self._sd(raw))

    def moments(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        sd = self._sd(raw)
        return raw[:, :1], sd * sd

    def crps(self, raw: Tensor, labels: Tensor, shift: Tensor | float = 0.5) -> Tensor:
        """Return the CRPS of each pixel, from its closed form (Gneiting et al. 2005).

        That is σ (z (2Φ(z) − 1) + 2φ(z) − 1/√π), with z = (y − μ) / σ.
        """
        sd = self._sd(raw)
        z = (labels - raw[:, :1]) / sd
        density = torch.exp(-z * z / 2 - _LOG_SQRT_TWO_PI)
        return sd * (z * torch.erf(z / math.sqrt(2)) + 2 * density - 1 / math.sqrt(math.pi))

    def likelihood(self, raw: Tensor, labels: Tensor) -> Tensor:
        sd = self._sd(raw)
        return ((labels - raw[:, :1]) / sd) ** 2 / 2 + sd.log() + _LOG_SQRT_TWO_PI


class ConstantNormal(Normal):
    """A normal distribution with one standard deviation everywhere, as least squares assumes.

    The only raw output is the mean. Calibration sets the standard deviation.
    """

    size = 1

    def _sd(self, raw: Tensor) -> Tensor:
        return raw * 0 + self._factor(raw, 0)  # The product gives the result the shape of `raw`.


def _basis_products() -> list[list[float]]:
    """Return the matrix of E[bᵢ(Z) bⱼ(Z)], for a standard normal Z.

    The bᵢ are the basis functions of the interpolation between the knots kᵢ, so q = Σ kᵢ bᵢ. Only
    neighbouring bᵢ overlap, and they sum to one. So the sum of row i is E[bᵢ(Z)].
    """
    z = np.linspace(-8, 8, 16001)
    mass = np.exp(-z * z / 2)
    basis = interpolation(z)
    products: list[list[float]] = (basis.T * (mass / mass.sum()) @ basis).tolist()
    return products


class Knots(Head):
    """A distribution of any shape, whose knots are the raw outputs themselves.

    The sums here are written out knot by knot, because runtimes fuse such sums into one pass over
    the pixels. Products with small matrices would take a quarter of an ensemble's time.
    """

    size = KNOTS
    _BASIS_PRODUCTS = _basis_products()

    def _clip(self, values: Tensor) -> Tensor:
        is_bounded = self.low is not None or self.high is not None
        return values.clamp(self.low, self.high) if is_bounded else values

    def _knot_list(self, raw: Tensor) -> list[Tensor]:
        """Return the knots from the lowest to the highest, each as (batch, 1, pixel)."""
        return list(raw.split_with_sizes([1] * KNOTS, 1))

    def knots(self, raw: Tensor) -> Tensor:
        return torch.cat(self._knot_list(raw), 1)

    def moments(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance, each as (batch, 1, pixel).

        With the knots kᵢ and the weights wᵢ = E[bᵢ], the mean is Σ wᵢ kᵢ, and the variance is
        Σ wᵢ (kᵢ − mean)² − Σ E[bᵢ bᵢ₊₁] (kᵢ₊₁ − kᵢ)². This is exact without bounds. With a bound,
        the knots are clipped, and the one segment of q that crosses it is taken as straight.
        """
        knots = [self._clip(knot) for knot in self._knot_list(raw)]
        weights = [sum(row) for row in self._BASIS_PRODUCTS]
        mean = reduce(
            torch.add, (knot * weight for knot, weight in zip(knots, weights, strict=True))
        )
        # Each term of the variance is a difference, which gets squared, and its weight.
        terms = [(knot - mean, weight) for knot, weight in zip(knots, weights, strict=True)]
        for i, (lower, upper) in enumerate(pairwise(knots)):
            terms.append((upper - lower, -self._BASIS_PRODUCTS[i][i + 1]))
        variance = reduce(torch.add, (d * d * weight for d, weight in terms))
        return mean, variance.clamp(min=_LEAST_SD**2)

    def crps(self, raw: Tensor, labels: Tensor, shift: Tensor | float = 0.5) -> Tensor:
        """Return the CRPS of each pixel, as twice the pinball loss integrated over all levels.

        This form is from Laio and Tamea (2007). The nodes are evenly spaced in normal scores, so
        they reach the tails. With a random `shift`, training sees every level, and so learns where
        between two knots a bound is met.
        """
        nodes = torch.arange(_CRPS_NODES, device=raw.device)[:, None]
        z = (nodes + shift) * (2 * _CRPS_REACH / _CRPS_NODES) - _CRPS_REACH
        mass = torch.exp(-z * z / 2)
        # This is the `interpolation` between the knots, made on the device.
        place = (z - float(SCORES[0])) / STEP
        left = place.floor().clamp(0, KNOTS - 2)
        steps = torch.arange(KNOTS, device=raw.device) - left
        matrix = (steps == 0) * (left + 1 - place) + (steps == 1) * (place - left)
        errors = labels - self._clip(matrix @ self.knots(raw))
        pinball = torch.special.ndtr(z) * errors + torch.relu(-errors)
        scores: Tensor = (2 * mass / mass.sum()).T @ pinball
        return scores

    def _normal_score(self, raw: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normal score z at which q reaches each value, and the slope q′(z) there."""
        knots = self.knots(raw)
        left = ((knots < values).sum(1, keepdim=True) - 1).clamp(0, KNOTS - 2)
        left_knot = knots.gather(1, left)
        slope = (knots.gather(1, left + 1) - left_knot).clamp(min=_LEAST_SD * STEP) / STEP
        return left * STEP + float(SCORES[0]) + (values - left_knot) / slope, slope

    def bound_score(self, raw: Tensor, labels: Tensor) -> Tensor:
        if self.low is None:
            return super().bound_score(raw, labels)
        z, _ = self._normal_score(raw, torch.full_like(labels, self.low))
        probability: Tensor = torch.special.ndtr(z)
        is_on_bound = labels - self.low <= _ON_BOUND
        return _BOUND_WEIGHT * (probability - is_on_bound.float()) ** 2

    def likelihood(self, raw: Tensor, labels: Tensor) -> Tensor:
        """Return the negative log-likelihood of each pixel.

        The density is φ(z) / q′(z) at the label's normal score z. For a label on a bound, the
        probability of that bound takes the place of the density.
        """
        z, slope = self._normal_score(raw, labels)
        loss = z * z / 2 + slope.log() + _LOG_SQRT_TWO_PI
        for bound, inwards in ((self.low, 1), (self.high, -1)):
            if bound is not None:
                is_on_bound = inwards * (labels - bound) <= _ON_BOUND
                loss = torch.where(is_on_bound, -torch.special.log_ndtr(inwards * z), loss)
        return loss


class Quantile(Knots):
    """A distribution of any shape, whose knots always rise.

    The first raw output is the median. The others give the gaps between neighbouring knots.
    """

    def _knot_list(self, raw: Tensor) -> list[Tensor]:
        median, *others = raw.split_with_sizes([1] * KNOTS, 1)
        steps = [self._factor(median, side) * STEP for side in (0, 1)]
        gaps = [_positive(other) * steps[i // (KNOTS // 2)] for i, other in enumerate(others)]
        # Both lists begin with the median, and go outwards from it.
        downwards = list(accumulate(gaps[: KNOTS // 2], torch.sub, initial=median))
        upwards = list(accumulate(gaps[KNOTS // 2 :], torch.add, initial=median))
        return [*reversed(downwards[1:]), *upwards]


def loss(name: str, head: Head, raw: Tensor, labels: Tensor, shift: Tensor | float = 0.5) -> Tensor:
    """Return the loss of each pixel. Its `name` is `crps`, `likelihood` or `mse`."""
    if name == "mse":
        return (head.moments(raw)[0] - labels) ** 2
    if name == "likelihood":
        return head.likelihood(raw, labels)
    return head.crps(raw, labels, shift) + head.bound_score(raw, labels)
