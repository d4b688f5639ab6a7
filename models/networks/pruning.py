"""Remove the channels of a lean UNet that never fire, of which its coarse levels have many."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from .unets import UNet

_LANES = 8
"""Processors compute this many channels at once, so a width in between would save nothing."""


def _keep(layer: nn.Conv2d, reader: nn.Conv2d, channels: Tensor) -> None:
    layer.weight.data, reader.weight.data = layer.weight[channels], reader.weight[:, channels]
    if layer.bias is not None:
        layer.bias.data = layer.bias[channels]
    layer.out_channels = reader.in_channels = len(channels)


@torch.no_grad()
def prune(network: UNet, exercise: Callable[[], object]) -> None:
    """`exercise` runs the network on its data, for which the results stay the same."""
    peaks: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, _: object, result: Tensor) -> None:
        peak = result.amax((0, 2, 3))
        peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    with ExitStack() as hooks:
        for layer, _ in network.links:
            hooks.enter_context(layer.register_forward_hook(note))
        if network.links:
            exercise()
    for layer, reader in network.links:
        width = _LANES * max(1, -(-int((peaks[layer] > 0).sum()) // _LANES))
        _keep(
            layer, reader, peaks[layer].argsort(descending=True, stable=True)[:width].sort().values
        )
