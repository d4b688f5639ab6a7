"""The UNets. The class `UNet` is their common frame, and one function builds each of them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class UNet(nn.Module):
    """A network that goes `down` to coarser levels and `up` again, and ends in the layer `last`.

    Each level on the way up also gets the skip: the result at its resolution on the way down.
    The lean UNet takes any height and width. The others need at least 16 pixels.
    """

    def __init__(
        self,
        down: Sequence[nn.Module],
        up: Sequence[nn.Module],
        last: nn.Conv2d,
        links: Sequence[tuple[Any, Any]] = (),
    ) -> None:
        """`links` lists the pairs of convolutions between which channels can be pruned.

        In each pair, the second is the only reader of the first's output, through a ReLU.
        """
        super().__init__()
        self.links = links
        self.down = nn.ModuleList(down)
        self.up = nn.ModuleList(up)
        self.last = last

    def levels(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the network's output, and the activations of each level below full resolution."""
        skips, up_results = [], []
        for level in self.down:
            x = level(x)
            skips.append(x)
        for level, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            x = level(x, skip)
            up_results.append(x)
        return self.last(x), skips[1:] + up_results[:-1]

    def forward(self, x: Tensor) -> Tensor:
        return self.levels(x)[0]


def _conv_norm_relu(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _conv_relu(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2), nn.ReLU(inplace=True)]


def _double(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    """Return two 3×3 convolutions, each followed by batch norm and a ReLU."""
    return nn.Sequential(*_conv_norm_relu(inputs, middle), *_conv_norm_relu(middle, outputs))


class _Residual(nn.Module):
    """Two convolutions, whose input is added to their result."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = _double(inputs, outputs, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.body(x) + self.shortcut(x)
        return result


class AddSkip(nn.Module):
    """A level on the way up that enlarges its input by repeating the pixels, and adds the skip.

    It first reduces the number of channels, because that is cheaper at the coarse resolution.
    """

    def __init__(self, inputs: int, outputs: int, level: nn.Sequential) -> None:
        super().__init__()
        self.narrow, self.level = nn.Conv2d(inputs, outputs, 1), level

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = functional.interpolate(self.narrow(x), scale_factor=2.0)
        if not self.training or x.shape != skip.shape:  # A slice's gradient is slow.
            x = x[:, :, : skip.shape[2], : skip.shape[3]]
        result: Tensor = self.level(skip + x)
        return result


class _JoinSkip(nn.Module):
    """A level on the way up that enlarges its input bilinearly, and concatenates it with the skip.

    The enlarged input is padded with zeros to the size of the skip.
    """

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


def lean(
    inputs: int, outputs: int, widths: Sequence[int] = (24, 32, 48, 64), finest_kernel: int = 1
) -> UNet:
    """Return the lean UNet, whose levels have `widths` channels, from the finest to the coarsest.

    By default it has only 1×1 convolutions at full resolution, where a wider kernel costs most.
    """
    down = [nn.Sequential(*_conv_relu(inputs, widths[0], finest_kernel))]
    down += [nn.Sequential(*_conv_relu(a, b, 3, 2), *_conv_relu(b, b)) for a, b in pairwise(widths)]
    up = [
        AddSkip(b, a, nn.Sequential(*_conv_relu(a, a, 3 if level else finest_kernel)))
        for level, (a, b) in enumerate(pairwise(widths))
    ][::-1]
    last = nn.Conv2d(widths[0], outputs, 1)
    down_links = [(level[0], level[2]) for level in down[1:]]
    up_links = zip(
        [down[-1][2], *(step.level[0] for step in up)],
        [*(step.narrow for step in up), last],
        strict=True,
    )
    return UNet(down, up, last, [*down_links, *up_links])


def wide(inputs: int, outputs: int) -> UNet:
    """Return a lean UNet of twice the width, with 3×3 convolutions at full resolution too."""
    return lean(inputs, outputs, (48, 64, 96, 128), finest_kernel=3)


class _AddNeighbours(nn.Module):
    """Two 3×3 convolutions, whose result is added to their input."""

    def __init__(self, channels: int, middle: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*_conv_relu(channels, middle), *_conv_relu(middle, channels))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x + self.body(x)
        return result


def near(inputs: int, outputs: int, width: int = 24) -> UNet:
    """Return a network of one level, which sees two pixels in each direction and no further."""
    layers = [
        *_conv_relu(inputs, width, 1),
        _AddNeighbours(width, 16),
        *_conv_relu(width, width, 1),
    ]
    return UNet([nn.Sequential(*layers)], [], nn.Conv2d(width, outputs, 1))


def pixel(inputs: int, outputs: int, width: int = 64) -> UNet:
    """Return a network that sees each pixel alone, and so cannot learn a field's shape by heart."""
    layers = [*_conv_relu(inputs, width, 1), *_conv_relu(width, width, 1)]
    return UNet([nn.Sequential(*layers)], [], nn.Conv2d(width, outputs, 1))


def biomass(inputs: int, outputs: int) -> UNet:
    """Return the biomass UNet (Reangsang et al., M2GARSS 2024), which has 17 million parameters."""
    widths = (64, 128, 256, 512, 512)
    down = [_double(inputs, 64, 64)]
    down += [nn.Sequential(nn.MaxPool2d(2), _double(a, b, b)) for a, b in pairwise(widths)]
    up = [_JoinSkip(_double(a, a // 2, a // 4), align_corners=True) for a in (1024, 512, 256, 128)]
    return UNet(down, up, nn.Conv2d(32, outputs, 1))


def residual(inputs: int, outputs: int) -> UNet:
    """Return the residual UNet of the SatRain benchmark, which has 8 million parameters."""
    widths = (32, 64, 128, 256, 512)
    down: list[nn.Module] = [_Residual(inputs, 32)]
    down += [nn.Sequential(nn.MaxPool2d(2), _Residual(a, b)) for a, b in pairwise(widths)]
    up = [_JoinSkip(_Residual(a + b, a), align_corners=False) for a, b in pairwise(widths)]
    return UNet(down, up[::-1], nn.Conv2d(32, outputs, 1))
