"""The post-processing methods of Rasp and Lerch (2018), each as a batch of independent runs.

A method takes standardised features as (run, row, feature), and gives standardised knots as
(run, knot, row). Station 0 stands for any that was not seen.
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

_REACH = 6.0


def _of_station(table: Tensor, x: Tensor) -> Tensor:
    """From (run, station, value), each row's values."""
    runs, stations, _ = table.shape
    index = x[..., STATION].long() + stations * torch.arange(runs)[:, None]
    return nn.functional.embedding(index, table.flatten(0, 1))


class Method(nn.Module):
    runs = 1

    def penalty(self, rows: int) -> Tensor:
        """Added to the mean loss over that many rows."""
        return torch.zeros(())


class Emos(Method):
    """N(a + b mean, c + d variance) (Gneiting et al. 2005). All four change with the lead time.

    With stations, each departs from the shared fit as far as its rows bear out.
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
    """A correction to the ensemble's mean: linear in the features and a station's embedding, and
    with `hidden` units also through one hidden layer."""

    def __init__(self, features: int, stations: int, head: Head, hidden: int, runs: int) -> None:
        super().__init__()
        self.runs, self.head, size = runs, head, 8 if hidden else 2
        self.embedding = nn.Parameter(0.05 * torch.randn(runs, stations + 1, size))
        inputs = features + size
        self.linear = nn.Parameter(torch.zeros(runs, inputs, head.size))
        self.linear.data[:, features : features + 2, :2] = 0.3 * torch.eye(2)
        self.bias = nn.Parameter(torch.zeros(runs, 1, head.size))
        self.bias.data[..., 1:] = -0.6
        self.inner = nn.Parameter(torch.randn(runs, inputs, hidden) / math.sqrt(inputs))
        self.inner_bias = nn.Parameter(0.3 * torch.randn(runs, 1, hidden))
        self.outer = nn.Parameter(torch.zeros(runs, hidden, head.size))
        self.register_buffer("is_value", torch.arange(features) != STATION)

    def forward(self, x: Tensor) -> Tensor:
        values = x.clamp(-_REACH, _REACH) * self.get_buffer("is_value")
        inputs = torch.cat([values, _of_station(self.embedding, x)], 2)
        raw = inputs @ self.linear + self.bias
        if self.inner.shape[2]:
            raw = raw + torch.relu(inputs @ self.inner + self.inner_bias) @ self.outer
        return self.head.knots(raw.transpose(1, 2)) + x[:, None, :, MEAN]

    def penalty(self, rows: int) -> Tensor:
        weights = (self.linear**2).sum() + (self.outer**2).sum() + (self.inner**2).sum()
        return (2 * weights + (self.embedding**2).sum()) / (rows * self.runs)


class Frame(nn.Module):
    """What all methods share: from a table's values to standard ones, and from knots back.

    With `root`, the methods work on square roots, on which rain and wind are far less skewed.
    """

    centre: Tensor
    factor: Tensor
    fill: Tensor

    def __init__(
        self, features: Scaling, fill: Sequence[float], labels: Scaling, root: bool, target: Target
    ) -> None:
        """`fill` holds the standard values that stand in for missing ones."""
        super().__init__()
        self.labels, self.root, self.head = labels, root, Knots(target.low, target.high)
        factor = [1 / scale for scale in features.scale]
        for name, values in (("centre", features.centre), ("factor", factor), ("fill", fill)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def standardise(self, values: Tensor) -> Tensor:
        return torch.where(torch.isnan(values), self.fill, (values - self.centre) * self.factor)

    def in_units(self, knots: Tensor) -> Tensor:
        knots = knots * self.labels.scale[0] + self.labels.centre[0]
        return knots * knots.abs() if self.root else knots


class Blend(nn.Module):
    """The model that is saved: a weighted average of the methods' knots, over all their runs."""

    spreads: Tensor
    """The calibration, for stations that were not seen and for those that were."""

    def __init__(self, frame: Frame, methods: Sequence[Method], weights: Sequence[float]) -> None:
        super().__init__()
        self.frame, self.methods, self.weights = frame, nn.ModuleList(methods), weights
        self.register_buffer("spreads", torch.ones(2))

    def standard(self, x: Tensor) -> Tensor:
        parts = zip(self.methods, self.weights, strict=True)
        return torch.stack([weight * averaged(method, x) for method, weight in parts]).sum(0)

    def calibrated(self, knots: Tensor, x: Tensor) -> Tensor:
        """From standard knots as (1, knot, row), for the features `x` as (row, feature)."""
        median = knots[:, KNOTS // 2 : KNOTS // 2 + 1]
        spread = torch.where(x[:, STATION] > 0, self.spreads[1], self.spreads[0])
        return self.frame.in_units(median + (knots - median) * spread)

    def forward(self, predictors: Tensor) -> tuple[Tensor, ...]:
        """The table's rows lie along the last axis of (1, feature, 1, row)."""
        x = self.frame.standardise(predictors[0, :, 0].T)
        knots = self.calibrated(self.standard(x), x)
        return tuple(part[:, :, None] for part in (*self.frame.head.moments(knots), knots))


def averaged(method: Any, x: Tensor) -> Tensor:
    """The knots of all runs, averaged, as (1, knot, row), for (row, feature)."""
    knots: Tensor = method(x.expand(method.runs, -1, -1))
    return knots.mean(0, keepdim=True)
