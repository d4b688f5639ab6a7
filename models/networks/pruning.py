"""Remove the channels of a lean UNet that never fire. Its coarse levels have many of them.

A channel fires where its value is positive, so that the ReLU after it lets the value through.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from .unets import UNet

_LANES = 8
"""Processors compute this many channels at once, so widths are rounded up to a multiple of it."""


def _keep_channels(layer: nn.Conv2d, reader: nn.Conv2d, channels: Tensor) -> None:
    """Keep only these output channels of `layer`, and the same input channels of its `reader`."""
    layer.weight.data = layer.weight[channels]
    reader.weight.data = reader.weight[:, channels]
    if layer.bias is not None:
        layer.bias.data = layer.bias[channels]
    layer.out_channels = reader.in_channels = len(channels)


@torch.no_grad()
def prune(network: UNet, exercise: Callable[[], object]) -> None:
    """Remove, in place, the channels that never fire while `exercise` runs the network.

    For the data that `exercise` gives the network, the results stay the same.
    """
    peaks: dict[nn.Module, Tensor] = {}

    def record_peaks(layer: nn.Module, _: object, result: Tensor) -> None:
        peak = result.amax((0, 2, 3))
        peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    with ExitStack() as hooks:
        for layer, _ in network.links:
            hooks.enter_context(layer.register_forward_hook(record_peaks))
        if network.links:
            exercise()
    for layer, reader in network.links:
        firing = int((peaks[layer] > 0).sum())
        width = _LANES * max(1, math.ceil(firing / _LANES))
        strongest = peaks[layer].argsort(descending=True, stable=True)[:width]
        _keep_channels(layer, reader, strongest.sort().values)
