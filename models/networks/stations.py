"""The methods of Rasp and Lerch (2018) that correct ensemble forecasts at stations.

A method may hold several runs: independent copies of itself, which are trained as one batch.
It takes standardised features `x` as (run, row, feature), and gives standardised knots as
(run, knot, row). Station 0 stands for any station that was not seen in training.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..format.card import Target
from ..format.knots import KNOTS
from ..format.station_card import LEAD, MEAN, SD, STATION
from ..scaling import Scaling
from .heads import Head, Knots, normal_knots

_CLIP = 6.0
"""A network's standardised features are clipped to ± this."""


def _of_station(table: Tensor, x: Tensor) -> Tensor:
    """Look up each row's station in a table of (run, station, value). Return (run, row, value)."""
    runs, stations, _ = table.shape
    index = x[..., STATION].long() + stations * torch.arange(runs)[:, None]
    return nn.functional.embedding(index, table.flatten(0, 1))


class Method(nn.Module):
    """What every method has: a number of runs, and a penalty on its parameters."""

    runs = 1

    def penalty(self, rows: int) -> Tensor:
        """Return the penalty that is added to the mean loss over this many rows."""
        return torch.zeros(())


class Emos(Method):
    """Ensemble model output statistics, or EMOS (Gneiting et al. 2005).

    The result is the normal distribution N(a + b × mean, c + d × variance), from the ensemble's
    mean and variance. All four coefficients change with the lead time. If `stations` is not 0, each
    station also has its own departures from the shared coefficients. A penalty keeps those small
    unless the station's rows support them.
    """

    def __init__(self, stations: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.tensor([0.0, 1.0, 0.3, 1.0]))
        self.by_lead = nn.Parameter(torch.zeros(4))
        self.own = nn.Parameter(torch.zeros(1, stations + 1, 4)) if stations else None

    def forward(self, x: Tensor) -> Tensor:
        coefficients = self.shared + self.by_lead * x[..., LEAD, None]
        if self.own is not None:
            coefficients = coefficients + _of_station(self.own, x) * (x[..., STATION, None] > 0)
        a, b, root_c, root_d = coefficients.unbind(-1)
        sd = torch.sqrt(root_c**2 + (root_d * x[..., SD]) ** 2 + 1e-8)
        return normal_knots((a + b * x[..., MEAN])[:, None], sd[:, None])

    def penalty(self, rows: int) -> Tensor:
        if self.own is None:
            return super().penalty(rows)
        return (self.own**2 * torch.tensor([1.0, 10.0, 10.0, 3.0])).sum() / rows


class CorrectionNetwork(Method):
    """A network that learns a correction to the ensemble's mean, and the spread around it.

    It is linear in the features and in a learnt embedding of the station. If `hidden` is not 0, a
    hidden layer with that many units is added.
    """

    def __init__(self, features: int, stations: int, head: Head, hidden: int, runs: int) -> None:
        super().__init__()
        self.runs = runs
        self.head = head
        embedding_size = 8 if hidden else 2
        self.embedding = nn.Parameter(0.05 * torch.randn(runs, stations + 1, embedding_size))
        inputs = features + embedding_size
        self.linear = nn.Parameter(torch.zeros(runs, inputs, head.size))
        self.linear.data[:, features : features + 2, :2] = 0.3 * torch.eye(2)
        self.bias = nn.Parameter(torch.zeros(runs, 1, head.size))
        self.bias.data[..., 1:] = -0.6
        self.inner = nn.Parameter(torch.randn(runs, inputs, hidden) / math.sqrt(inputs))
        self.inner_bias = nn.Parameter(0.3 * torch.randn(runs, 1, hidden))
        self.outer = nn.Parameter(torch.zeros(runs, hidden, head.size))
        # The station's number only selects an embedding, and is not itself an input.
        self.register_buffer("is_value", torch.arange(features) != STATION)

    def forward(self, x: Tensor) -> Tensor:
        values = x.clamp(-_CLIP, _CLIP) * self.get_buffer("is_value")
        inputs = torch.cat([values, _of_station(self.embedding, x)], 2)
        raw = inputs @ self.linear + self.bias
        if self.inner.shape[2]:
            raw = raw + torch.relu(inputs @ self.inner + self.inner_bias) @ self.outer
        return self.head.knots(raw.transpose(1, 2)) + x[:, None, :, MEAN]

    def penalty(self, rows: int) -> Tensor:
        weights = (self.linear**2).sum() + (self.outer**2).sum() + (self.inner**2).sum()
        return (2 * weights + (self.embedding**2).sum()) / (rows * self.runs)


class Frame(nn.Module):
    """The scaling that all methods share, of the features before them and of the knots after them.

    With `root`, the methods work on square roots, on which rain and wind are far less skewed.
    """

    centre: Tensor
    factor: Tensor
    fill: Tensor

    def __init__(
        self, features: Scaling, fill: Sequence[float], labels: Scaling, root: bool, target: Target
    ) -> None:
        """`fill` holds the standardised values that stand in for missing ones."""
        super().__init__()
        self.labels = labels
        self.root = root
        self.head = Knots(target.low, target.high)
        factor = [1 / scale for scale in features.scale]
        for name, values in (("centre", features.centre), ("factor", factor), ("fill", fill)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def standardise(self, values: Tensor) -> Tensor:
        return torch.where(torch.isnan(values), self.fill, (values - self.centre) * self.factor)

    def in_units(self, knots: Tensor) -> Tensor:
        """Return standardised knots in the units of the observations."""
        knots = knots * self.labels.scale[0] + self.labels.centre[0]
        return knots * knots.abs() if self.root else knots


class Blend(nn.Module):
    """The model that is saved: a weighted average of the methods' knots, over all their runs."""

    spreads: Tensor
    """Calibration's two factors on the width: one for unknown stations, and one for known ones."""

    def __init__(self, frame: Frame, methods: Sequence[Method], weights: Sequence[float]) -> None:
        super().__init__()
        self.frame = frame
        self.methods = nn.ModuleList(methods)
        self.weights = weights
        self.register_buffer("spreads", torch.ones(2))

    def standard(self, x: Tensor) -> Tensor:
        """Return the blend's standardised knots as (1, knot, row), for `x` as (row, feature)."""
        parts = zip(self.methods, self.weights, strict=True)
        return torch.stack([weight * averaged(method, x) for method, weight in parts]).sum(0)

    def calibrated(self, knots: Tensor, x: Tensor) -> Tensor:
        """Return the knots with their calibrated width, in the units of the observations.

        `knots` are standardised, as (1, knot, row). `x` holds the features, as (row, feature).
        """
        median = knots[:, KNOTS // 2 : KNOTS // 2 + 1]
        spread = torch.where(x[:, STATION] > 0, self.spreads[1], self.spreads[0])
        return self.frame.in_units(median + (knots - median) * spread)

    def forward(self, predictors: Tensor) -> tuple[Tensor, ...]:
        """Return the mean, the variance and the knots. All tensors are (1, channel, 1, row)."""
        x = self.frame.standardise(predictors[0, :, 0].T)
        knots = self.calibrated(self.standard(x), x)
        return tuple(part[:, :, None] for part in (*self.frame.head.moments(knots), knots))


def averaged(method: Any, x: Tensor) -> Tensor:
    """Return a method's knots averaged over its runs, as (1, knot, row). `x` is (row, feature)."""
    knots: Tensor = method(x.expand(method.runs, -1, -1))
    return knots.mean(0, keepdim=True)
