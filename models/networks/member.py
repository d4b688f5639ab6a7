"""A member: a network with the scaling before it and a distribution per target after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from ..format.card import Target
from ..graphs.tensors import MEANS, QUANTILES, VARIANCES
from ..scaling import Scaling
from .heads import Head
from .unets import UNet

_CLIP = 10.0
"""Standardised predictors are clipped to ± this, so one wild pixel cannot spoil its neighbours."""


class Member(nn.Module):
    """A network with the scaling of its predictors. A family's subclass adds the heads.

    It takes raw predictors as (batch, band, row, column), with NaN for missing.
    """

    outputs: ClassVar[tuple[str, ...]]
    """The names of the tensors that `forward` gives, in the model file."""
    has_learnt = False
    """Whether it starts with the weights of an earlier model."""
    centre: Tensor
    scale: Tensor
    optional_bands: Tensor
    numeric_bands: Tensor
    coded_bands: Tensor
    codes: Tensor

    def __init__(
        self,
        build: Callable[[int, int], UNet],
        predictors: Scaling,
        optional: Sequence[int],
        output_count: int,
        cell: int = 1,
    ) -> None:
        """`optional` holds the indexes of the bands that may be missing."""
        super().__init__()
        self.optional = list(optional)
        self.cell = cell
        """The side of the square of pixels that each output describes."""
        for name, values in (("centre", predictors.centre), ("scale", predictors.scale)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1))
        self.register_buffer("optional_bands", torch.tensor(self.optional, dtype=torch.int64))
        self.categories = predictors.categories
        numeric = [band for band in range(len(predictors.centre)) if band not in self.categories]
        coded = [(band, code) for band, codes in self.categories.items() for code in codes]
        self.register_buffer("numeric_bands", torch.tensor(numeric, dtype=torch.int64))
        self.register_buffer("coded_bands", torch.tensor([b for b, _ in coded], dtype=torch.int64))
        self.register_buffer("codes", torch.tensor([float(c) for _, c in coded]).view(1, -1, 1, 1))
        self.network = build(len(numeric) + len(coded) + len(optional), output_count)

    def as_tensor(self, outputs: NDArray[Any]) -> Tensor:
        """Turn an array of (label, output) into a tensor of (1, output, label) on this device."""
        return torch.from_numpy(outputs).T[None].to(self.centre.device)

    def standardise(self, predictors: Tensor) -> Tensor:
        """Return the network's input: standardised predictors, with 0 for a missing value.

        A band of categories is replaced by a channel for each of its codes, which is 1 where the
        band has that code. One more follows for each optional band, and is 1 where that is missing.
        """
        missing = torch.isnan(predictors)
        values = ((predictors - self.centre) / self.scale).clamp(-_CLIP, _CLIP)
        values = torch.where(missing, 0.0, values)
        flags = []
        if self.categories:
            flags.append(predictors.index_select(1, self.coded_bands) == self.codes)
            values = values.index_select(1, self.numeric_bands)
        if self.optional:
            flags.append(missing.index_select(1, self.optional_bands))
        if not flags:
            return values
        parts = [own.float() for own in flags]
        if len(self.numeric_bands):
            parts.insert(0, values)
        if self.training:  # Then the channels are last in memory, and should stay so.
            parts = [part.contiguous(memory_format=torch.channels_last) for part in parts]
        return torch.cat(parts, 1)

    def raw_outputs(self, predictors: Tensor) -> Tensor:
        """Return the network's outputs, averaged over the valid pixels of the cell around each."""
        raw: Tensor = self.network(self.standardise(predictors))
        if self.cell == 1:
            return raw
        required = [band for band in range(self.centre.numel()) if band not in self.optional]
        if not required:
            return _moving_mean(raw, self.cell) / _moving_mean(raw[:, :1] * 0 + 1, self.cell)
        is_valid = 1 - torch.isnan(predictors[:, required].sum(1, keepdim=True)).float()
        shares = _moving_mean(is_valid, self.cell).clamp(min=1e-6)
        return _moving_mean(raw * is_valid, self.cell) / shares


def _moving_mean(values: Tensor, side: int) -> Tensor:
    """Return the mean of the square that begins `side // 2` pixels above and left of each pixel."""
    for size, padding in ((side, 1), (side // 2, 0)), ((1, side), (0, side // 2)):
        values = avg_pool2d(values, size, 1, padding)
    return values if side % 2 else values[:, :, :-1, :-1]


def _standardised_bound(bound: float | None, centre: float, scale: float) -> float | None:
    return None if bound is None else (bound - centre) / scale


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
        cell: int = 1,
    ) -> None:
        super().__init__(build, predictors, optional, head.size * len(targets), cell)
        self.labels = labels
        """The scaling of the labels."""
        self.targets = targets
        self.heads: list[Head] = []
        for target, centre, scale in zip(targets, labels.centre, labels.scale, strict=True):
            low = _standardised_bound(target.low, centre, scale)
            high = _standardised_bound(target.high, centre, scale)
            self.heads.append(head(low, high))
        # PyTorch moves and saves the heads only if they are in a ModuleList.
        self._heads = nn.ModuleList(self.heads)

    @torch.no_grad()
    def describe_labels(self, outputs: NDArray[Any]) -> list[NDArray[Any]]:
        """Return the means, variances and knots, each as (channel, label).

        `outputs` holds the network's raw outputs, as (label, output).
        """
        return [part[0].cpu().numpy() for part in self.describe(self.as_tensor(outputs))]

    def describe(self, raw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the means, variances and knots in label units. `raw` is (batch, output, …)."""
        means, variances, knots = [], [], []
        for index, (head, target) in enumerate(zip(self.heads, self.targets, strict=True)):
            target_raw = raw
            if len(self.heads) > 1:
                target_raw = raw[:, index * head.size : (index + 1) * head.size]
            centre, scale = self.labels.centre[index], self.labels.scale[index]
            mean, variance = head.moments(target_raw)
            mean = mean * scale + centre
            is_bounded = target.low is not None or target.high is not None
            means.append(mean.clamp(target.low, target.high) if is_bounded else mean)
            variances.append(variance * scale**2)
            knots.append(head.knots(target_raw) * scale + centre)
        return torch.cat(means, 1), torch.cat(variances, 1), torch.cat(knots, 1)

    def forward(self, predictors: Tensor) -> tuple[Tensor, ...]:
        return self.describe(self.raw_outputs(predictors))


class ClassMember(Member):
    """A member that gives the probability of each class. Its network's outputs are logits."""

    outputs = (MEANS,)
    class_codes: Tensor
    drawing_bias: Tensor
    """For each class, the log of how much commoner it is in the crops than among the labels."""
    sharpness: Tensor
    offsets: Tensor
    """Calibration turns the logits into logits × sharpness + offsets."""

    def __init__(
        self,
        build: Callable[[int, int], UNet],
        predictors: Scaling,
        optional: Sequence[int],
        class_codes: Sequence[int],
    ) -> None:
        super().__init__(build, predictors, optional, len(class_codes))
        self.register_buffer("class_codes", torch.tensor(class_codes, dtype=torch.float32))
        self.register_buffer("drawing_bias", torch.zeros(len(class_codes)))
        self.register_buffer("sharpness", torch.ones(()))
        self.register_buffer("offsets", torch.zeros(len(class_codes)))

    def forward(self, predictors: Tensor) -> tuple[Tensor, ...]:
        logits = self.raw_outputs(predictors) * self.sharpness + self.offsets.view(1, -1, 1, 1)
        return (logits.softmax(1),)
