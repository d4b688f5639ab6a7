"""A member: a network with the scaling before it and a distribution per target after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..format.card import Target
from ..graphs.tensors import MEANS, QUANTILES, VARIANCES
from ..scaling import Scaling
from .heads import Head
from .unets import UNet

_REACH = 10.0
"""Standardised predictors are clipped here, so one wild pixel cannot spoil its neighbours."""


class Member(nn.Module):
    """A network with the scaling of its predictors. A family's subclass adds the heads.

    It takes raw predictors as (batch, band, row, column), with NaN for missing.
    """

    outputs: ClassVar[tuple[str, ...]]
    """The names of the tensors that `forward` gives, in the model file."""
    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        build: Callable[[int, int], UNet],
        predictors: Scaling,
        optional: Sequence[int],
        output_count: int,
    ) -> None:
        """The network gets one more input for each `optional` band, which says where it is missing."""
        super().__init__()
        self.optional = list(optional)
        for name, values in (("centre", predictors.centre), ("scale", predictors.scale)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1))
        self.network = build(len(predictors.centre) + len(optional), output_count)

    def as_tensor(self, outputs: NDArray[Any]) -> Tensor:
        """Turn an array of (label, output) into a tensor of (1, output, label) on this device."""
        return torch.from_numpy(outputs).T[None].to(self.centre.device)

    def standardise(self, predictors: Tensor) -> Tensor:
        missing = torch.isnan(predictors)
        values = ((predictors - self.centre) / self.scale).clamp(-_REACH, _REACH)
        values = torch.where(missing, 0.0, values)
        if self.optional:
            values = torch.cat([values, missing.float()[:, self.optional]], 1)
        return values


class RegressionMember(Member):
    """A member with one head for each target, which gives that target's distribution."""

    outputs = (MEANS, VARIANCES, QUANTILES)

    def __init__(
        self,
        build: Callable[[int, int], UNet],
        head: type[Head],
        predictors: Scaling,
        optional: Sequence[int],
        labels: Scaling,
        targets: Sequence[Target],
    ) -> None:
        super().__init__(build, predictors, optional, head.size * len(targets))
        self.labels, self.targets = labels, targets
        self.heads = [
            head(*(None if b is None else (b - centre) / scale for b in (target.low, target.high)))
            for target, centre, scale in zip(targets, labels.centre, labels.scale, strict=True)
        ]
        self._heads = nn.ModuleList(self.heads)

    @torch.no_grad()
    def describe_labels(self, outputs: NDArray[Any]) -> list[NDArray[Any]]:
        """Return the means, variances and knots for (label, output), each as (channel, label)."""
        return [part[0].cpu().numpy() for part in self.describe(self.as_tensor(outputs))]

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
