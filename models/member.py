"""A member: a network with the scaling before it and a distribution per target after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .card import Target
from .heads import Head
from .networks import UNet

_REACH = 10.0
"""Standardised predictors are clipped here, so one wild pixel cannot spoil its neighbours."""


@dataclass(frozen=True)
class Scaling:
    """Values are standardised as (value − centre) / scale, per channel."""

    centre: Sequence[float]
    scale: Sequence[float]


class Member(nn.Module):
    """Takes raw predictors as NCHW, with NaN for missing."""

    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        network: Callable[[int, int], UNet],
        head: type[Head],
        predictors: Scaling,
        optional: Sequence[int],
        labels: Scaling,
        targets: Sequence[Target],
    ) -> None:
        """The network is also told where each of the `optional` bands is missing."""
        super().__init__()
        self.optional, self.labels, self.targets = list(optional), labels, targets
        for name, values in (("centre", predictors.centre), ("scale", predictors.scale)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1))
        self.network = network(len(predictors.centre) + len(optional), head.size * len(targets))
        self.heads = [
            head(*(None if b is None else (b - centre) / scale for b in (target.low, target.high)))
            for target, centre, scale in zip(targets, labels.centre, labels.scale, strict=True)
        ]
        self._heads = nn.ModuleList(self.heads)

    def standardise(self, predictors: Tensor) -> Tensor:
        missing = torch.isnan(predictors)
        values = ((predictors - self.centre) / self.scale).clamp(-_REACH, _REACH)
        values = torch.where(missing, 0.0, values)
        if self.optional:
            values = torch.cat([values, missing.float()[:, self.optional]], 1)
        return values

    def describe(self, raw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Means, variances and knots in the labels' units, from (batch, raw output, …)."""
        means, variances, knots = [], [], []
        for index, (head, target) in enumerate(zip(self.heads, self.targets, strict=True)):
            own = (
                raw if len(self.heads) == 1 else raw[:, index * head.size : (index + 1) * head.size]
            )
            centre, scale = self.labels.centre[index], self.labels.scale[index]
            mean, variance = head.moments(own)
            mean = mean * scale + centre
            bounded = target.low is not None or target.high is not None
            means.append(mean.clamp(target.low, target.high) if bounded else mean)
            variances.append(variance * scale**2)
            knots.append(head.knots(own) * scale + centre)
        return torch.cat(means, 1), torch.cat(variances, 1), torch.cat(knots, 1)

    def forward(self, predictors: Tensor) -> tuple[Tensor, ...]:
        raw = self.network(self.standardise(predictors))
        return self.describe(raw)
