"""Heads: from a network's raw outputs to a distribution, with its moments and losses.

Each works on one target, on tensors of (batch, parameter, pixel), in standardised label units.
`distributions.py` says what the knots mean.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from .distributions import KNOTS, SCORES, STEP, interpolation

_FLOOR = 1e-4
"""The least standard deviation, as a share of the labels'."""

_LOG_ROOT_TAU = math.log(math.tau) / 2


def _tensor(values: object) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float32)


class Head(nn.Module):
    """`low` and `high` are the bounds, where the distribution has any."""

    size: int
    """How many raw outputs it takes."""
    spread: Tensor
    """The calibration: a factor on the distribution's width."""
    scores: Tensor

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        super().__init__()
        self.low, self.high = low, high
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("scores", _tensor(SCORES)[:, None], persistent=False)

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


class Normal(Head):
    size = 2

    def _sd(self, raw: Tensor) -> Tensor:
        return (softplus(raw[:, 1:]) + _FLOOR) * self.spread

    def knots(self, raw: Tensor) -> Tensor:
        return raw[:, :1] + self.scores * self._sd(raw)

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


class Quantile(Head):
    """The first raw output is the median; the others are the gaps between the knots."""

    size = KNOTS
    _NODES = 16
    sums: Tensor
    weights: Tensor
    root: Tensor

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        super().__init__(low, high)
        knot, gap = np.ogrid[:KNOTS, : KNOTS - 1]
        sums = (gap < knot) * 1.0 - (gap < KNOTS // 2)
        # q is linear in the knots k, so its mean is w·k and its variance a quadratic form |R k|².
        z = np.linspace(-8, 8, 16001)
        mass = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
        basis = interpolation(z)
        weights = mass @ basis
        values, vectors = np.linalg.eigh((basis - weights).T * mass @ (basis - weights))
        root = (vectors[:, 1:] * np.sqrt(values[1:])).T
        for name, array in (("sums", sums * STEP), ("weights", weights[None]), ("root", root)):
            self.register_buffer(name, _tensor(array), persistent=False)

    def _clip(self, values: Tensor) -> Tensor:
        return (
            values if self.low is None and self.high is None else values.clamp(self.low, self.high)
        )

    def knots(self, raw: Tensor) -> Tensor:
        return raw[:, :1] + (self.sums * self.spread) @ (softplus(raw[:, 1:]) + _FLOOR)

    def moments(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """Exact without bounds. With them, the one segment that crosses is taken as straight."""
        knots = self._clip(self.knots(raw))
        parts = self.root @ knots
        return self.weights @ knots, (parts * parts).sum(1, keepdim=True) + _FLOOR**2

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
        return _tensor(2 * mass[None] / mass.sum()).to(raw.device) @ pinball

    def likelihood(self, raw: Tensor, labels: Tensor) -> Tensor:
        """The density is φ(z) / q′(z) at the label's score z; a label on a bound has a mass."""
        knots = self.knots(raw)
        left = ((knots < labels).sum(1, keepdim=True) - 1).clamp(0, KNOTS - 2)
        start = knots.gather(1, left)
        slope = (knots.gather(1, left + 1) - start).clamp(min=_FLOOR * STEP) / STEP
        z = left * STEP + float(SCORES[0]) + (labels - start) / slope
        loss = z * z / 2 + slope.log() + _LOG_ROOT_TAU
        for bound, side in ((self.low, 1), (self.high, -1)):
            if bound is not None:
                on_bound = side * (labels - bound) <= 1e-6
                loss = torch.where(on_bound, -torch.special.log_ndtr(side * z), loss)
        return loss


def loss(name: str, head: Head, raw: Tensor, labels: Tensor, shift: float = 0.5) -> Tensor:
    """The loss called `crps`, `likelihood` or `mse`, per pixel."""
    if name == "mse":
        return (head.moments(raw)[0] - labels) ** 2
    return head.crps(raw, labels, shift) if name == "crps" else head.likelihood(raw, labels)
