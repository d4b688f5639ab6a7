"""The UNets: one skeleton, and the levels that make it lean, the biomass UNet or residual."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class UNet(nn.Module):
    """Takes any height and width from 16 up; the lean one, from 1."""

    def __init__(
        self,
        down: Sequence[nn.Module],
        up: Sequence[nn.Module],
        last: nn.Conv2d,
        links: Sequence[tuple[Any, Any]] = (),
    ) -> None:
        """`links` are the convolutions that only one other reads, through a ReLU; and that other."""
        super().__init__()
        self.links = links
        self.down, self.up, self.last = nn.ModuleList(down), nn.ModuleList(up), last

    def levels(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The result, and what each level below full resolution gave."""
        skips, rising = [], []
        for level in self.down:
            x = level(x)
            skips.append(x)
        for level, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            x = level(x, skip)
            rising.append(x)
        return self.last(x), skips[1:] + rising[:-1]

    def forward(self, x: Tensor) -> Tensor:
        return self.levels(x)[0]


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    """Convolution, batch norm, ReLU."""
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _plain(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    """Convolution and ReLU."""
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2), nn.ReLU(inplace=True)]


def _double(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*_layer(inputs, middle), *_layer(middle, outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = _double(inputs, outputs, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.body(x) + self.shortcut(x)
        return result


class _AddSkip(nn.Module):
    """Narrow at the coarse size, where it is cheap; repeat the pixels; add the skip."""

    def __init__(self, inputs: int, outputs: int, level: nn.Sequential) -> None:
        super().__init__()
        self.narrow, self.level = nn.Conv2d(inputs, outputs, 1), level

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = functional.interpolate(self.narrow(x), scale_factor=2.0)
        result: Tensor = self.level(skip + x[:, :, : skip.shape[2], : skip.shape[3]])
        return result


class _JoinSkip(nn.Module):
    """Enlarge bilinearly, pad with zeros to the skip's size, and concatenate."""

    def __init__(self, level: nn.Module, align_corners: bool) -> None:
        super().__init__()
        self.level, self.align_corners = level, align_corners

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = functional.interpolate(
            x, scale_factor=2.0, mode="bilinear", align_corners=self.align_corners
        )
        x = functional.pad(x, (0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]))
        result: Tensor = self.level(torch.cat([skip, x], 1))
        return result


def lean(inputs: int, outputs: int, widths: Sequence[int] = (24, 32, 48, 64)) -> UNet:
    """Only 1×1 convolutions at full resolution, where a wider kernel costs most."""
    down = [nn.Sequential(*_plain(inputs, widths[0], 1))]
    down += [nn.Sequential(*_plain(a, b, 3, 2), *_plain(b, b)) for a, b in pairwise(widths)]
    up = [
        _AddSkip(b, a, nn.Sequential(*_plain(a, a, 3 if level else 1)))
        for level, (a, b) in enumerate(pairwise(widths))
    ][::-1]
    last = nn.Conv2d(widths[0], outputs, 1)
    rising = zip(
        [down[-1][2], *(step.level[0] for step in up)],
        [*(step.narrow for step in up), last],
        strict=True,
    )
    return UNet(down, up, last, [*((level[0], level[2]) for level in down[1:]), *rising])


def biomass(inputs: int, outputs: int) -> UNet:
    """Reangsang et al., M2GARSS 2024: 17 M parameters."""
    widths = (64, 128, 256, 512, 512)
    down = [_double(inputs, 64, 64)]
    down += [nn.Sequential(nn.MaxPool2d(2), _double(a, b, b)) for a, b in pairwise(widths)]
    up = [_JoinSkip(_double(a, a // 2, a // 4), True) for a in (1024, 512, 256, 128)]
    return UNet(down, up, nn.Conv2d(32, outputs, 1))


def residual(inputs: int, outputs: int) -> UNet:
    """The SatRain benchmark's network: 8 M parameters."""
    widths = (32, 64, 128, 256, 512)
    down: list[nn.Module] = [_Residual(inputs, 32)]
    down += [nn.Sequential(nn.MaxPool2d(2), _Residual(a, b)) for a, b in pairwise(widths)]
    up = [_JoinSkip(_Residual(a + b, a), False) for a, b in pairwise(widths)]
    return UNet(down, up[::-1], nn.Conv2d(32, outputs, 1))
