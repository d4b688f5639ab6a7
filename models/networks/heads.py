"""Heads: from a network's raw outputs to a distribution, with its moments and losses.

Each works on one target, on tensors of (batch, parameter, pixel), in standardised label units.
`distributions.py` says what the knots mean.
"""

from __future__ import annotations

import math
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from ..format.knots import KNOTS, SCORES, STEP, interpolation

_FLOOR = 1e-4
"""The least standard deviation, as a share of the labels'."""

_BOUND_WEIGHT = 0.2
_LOG_ROOT_TAU = math.log(math.tau) / 2


def _tensor(values: object) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def _positive(raw: Tensor) -> Tensor:
    """Exponential below and linear above, like softplus, which runtimes do not fuse."""
    return elu(raw - 0.4) + (1 + _FLOOR)


def normal_knots(mean: Tensor, sd: Tensor) -> Tensor:
    return torch.cat([mean + sd * score for score in SCORES.tolist()], 1)


class Head(nn.Module):
    """`low` and `high` are the bounds, where the distribution has any."""

    size: int
    """How many raw outputs it takes."""
    spread: Tensor
    """The calibration: a factor on the distribution's width."""

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        super().__init__()
        self.low, self.high = low, high
        self.register_buffer("spread", torch.ones(()))

    def knots(self, raw: Tensor) -> Tensor:
        raise NotImplementedError

    def moments(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance, each as (batch, 1, pixel)."""
        raise NotImplementedError

    def crps(self, raw: Tensor, labels: Tensor, shift: float = 0.5) -> Tensor:
        """Per pixel. `shift`, from 0 to 1, places the nodes where an integral is summed."""
        raise NotImplementedError

    def likelihood(self, raw: Tensor, labels: Tensor) -> Tensor:
        """The negative log-likelihood, per pixel."""
        raise NotImplementedError

    def bound_score(self, raw: Tensor, labels: Tensor) -> Tensor:
        """A weighted Brier score for lying on the lower bound, to add to the CRPS.

        The CRPS hardly tells drizzle from no rain, so alone it leaves the probability of rain loose.
        """
        return torch.zeros(())


class Normal(Head):
    size = 2

    def _sd(self, raw: Tensor) -> Tensor:
        return _positive(raw[:, 1:]) * self.spread

    def knots(self, raw: Tensor) -> Tensor:
        return normal_knots(raw[:, :1], self._sd(raw))

    def moments(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        sd = self._sd(raw)
        return raw[:, :1], sd * sd

    def crps(self, raw: Tensor, labels: Tensor, shift: float = 0.5) -> Tensor:
        """σ (z (2Φ(z) − 1) + 2φ(z) − 1/√π), with z = (y − μ) / σ (Gneiting et al. 2005)."""
        sd = self._sd(raw)
        z = (labels - raw[:, :1]) / sd
        density = torch.exp(-z * z / 2 - _LOG_ROOT_TAU)
        return sd * (z * torch.erf(z / math.sqrt(2)) + 2 * density - 1 / math.sqrt(math.pi))

    def likelihood(self, raw: Tensor, labels: Tensor) -> Tensor:
        sd = self._sd(raw)
        return ((labels - raw[:, :1]) / sd) ** 2 / 2 + sd.log() + _LOG_ROOT_TAU


class ConstantNormal(Normal):
    """What least squares assumes: one standard deviation everywhere, which calibration sets."""

    size = 1

    def _sd(self, raw: Tensor) -> Tensor:
        return raw * 0 + self.spread


def _products() -> list[list[float]]:
    """E[bᵢ(Z) bⱼ(Z)], where q = Σ knotᵢ bᵢ. Only neighbours overlap, and the bᵢ sum to one."""
    z = np.linspace(-8, 8, 16001)
    mass, basis = np.exp(-z * z / 2), interpolation(z)
    products: list[list[float]] = (basis.T * (mass / mass.sum()) @ basis).tolist()
    return products


class Knots(Head):
    """The raw outputs are the knots themselves.

    Its sums are written out knot by knot: runtimes fuse those into one pass over the pixels,
    where products with small matrices took a quarter of an ensemble's time.
    """

    size = KNOTS
    _NODES = 16
    _PRODUCTS = _products()

    def _clip(self, values: Tensor) -> Tensor:
        bounded = self.low is not None or self.high is not None
        return values.clamp(self.low, self.high) if bounded else values

    def _each(self, raw: Tensor) -> list[Tensor]:
        return list(raw.split_with_sizes([1] * KNOTS, 1))

    def knots(self, raw: Tensor) -> Tensor:
        return torch.cat(self._each(raw), 1)

    def moments(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """Exact without bounds. With them, the one segment that crosses is taken as straight.

        With weights wᵢ = E[bᵢ], the mean is Σ wᵢ kᵢ, and the variance is
        Σ wᵢ (kᵢ − mean)² − Σ E[bᵢ bᵢ₊₁] (kᵢ₊₁ − kᵢ)².
        """
        knots, weights = list(map(self._clip, self._each(raw))), list(map(sum, self._PRODUCTS))
        mean = reduce(
            torch.add, (knot * weight for knot, weight in zip(knots, weights, strict=True))
        )
        terms = [(knot - mean, weight) for knot, weight in zip(knots, weights, strict=True)]
        terms += [(b - a, -self._PRODUCTS[i][i + 1]) for i, (a, b) in enumerate(pairwise(knots))]
        return mean, reduce(torch.add, (d * d * weight for d, weight in terms)).clamp(min=_FLOOR**2)

    def crps(self, raw: Tensor, labels: Tensor, shift: float = 0.5) -> Tensor:
        """Twice the pinball loss, integrated over all levels (Laio and Tamea 2007).

        The nodes are even in normal scores, so the tails are reached. With a random `shift`,
        training sees every level, and so learns where between two knots a bound is met.
        """
        z = (np.arange(self._NODES) + shift) * (6.4 / self._NODES) - 3.2
        mass = np.exp(-z * z / 2)
        levels = torch.special.ndtr(_tensor(z))[:, None].to(raw.device)
        errors = labels - self._clip(_tensor(interpolation(z)).to(raw.device) @ self.knots(raw))
        pinball = levels * errors + torch.relu(-errors)
        scores: Tensor = _tensor(2 * mass[None] / mass.sum()).to(raw.device) @ pinball
        return scores

    def _score(self, raw: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The normal score z at which q reaches the values, and q′(z)."""
        knots = self.knots(raw)
        left = ((knots < values).sum(1, keepdim=True) - 1).clamp(0, KNOTS - 2)
        start = knots.gather(1, left)
        slope = (knots.gather(1, left + 1) - start).clamp(min=_FLOOR * STEP) / STEP
        return left * STEP + float(SCORES[0]) + (values - start) / slope, slope

    def bound_score(self, raw: Tensor, labels: Tensor) -> Tensor:
        if self.low is None:
            return super().bound_score(raw, labels)
        z, _ = self._score(raw, torch.full_like(labels, self.low))
        chance: Tensor = torch.special.ndtr(z)
        return _BOUND_WEIGHT * (chance - (labels - self.low <= 1e-6).float()) ** 2

    def likelihood(self, raw: Tensor, labels: Tensor) -> Tensor:
        """The density is φ(z) / q′(z) at the label's score z; a label on a bound has a mass."""
        z, slope = self._score(raw, labels)
        loss = z * z / 2 + slope.log() + _LOG_ROOT_TAU
        for bound, side in ((self.low, 1), (self.high, -1)):
            if bound is not None:
                on_bound = side * (labels - bound) <= 1e-6
                loss = torch.where(on_bound, -torch.special.log_ndtr(side * z), loss)
        return loss


class Quantile(Knots):
    """The first raw output is the median; the others give the gaps between the knots."""

    def _each(self, raw: Tensor) -> list[Tensor]:
        median, *others = raw.split_with_sizes([1] * KNOTS, 1)
        gaps = [_positive(other) * (self.spread * STEP) for other in others]
        below = accumulate(gaps[: KNOTS // 2], torch.sub, initial=median)
        return [*list(below)[:0:-1], *accumulate(gaps[KNOTS // 2 :], torch.add, initial=median)]


def loss(name: str, head: Head, raw: Tensor, labels: Tensor, shift: float = 0.5) -> Tensor:
    """The loss called `crps`, `likelihood` or `mse`, per pixel."""
    if name == "mse":
        return (head.moments(raw)[0] - labels) ** 2
    if name == "likelihood":
        return head.likelihood(raw, labels)
    return head.crps(raw, labels, shift) + head.bound_score(raw, labels)
