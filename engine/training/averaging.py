"""A running average of a network's weights, which is what gets validated and saved.

It does what a decaying learning rate would do, without needing to know when training will end.
"""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

Network = TypeVar("Network", bound=nn.Module)


class WeightAverage(Generic[Network]):
    """The running average of a network's weights.

    It reaches back over about the share `memory` of the steps so far.
    """

    def __init__(self, network: Network, memory: float) -> None:
        def blend(averages: Any, weights: Any, steps_before: Any) -> None:
            share = 1 / (1 + memory * int(steps_before))
            get_ema_multi_avg_fn(1 - share)(averages, weights, steps_before)  # type: ignore[no-untyped-call]

        has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
        self._learning_network = network
        self.with_state = AveragedModel(network, multi_avg_fn=blend, use_buffers=has_batch_norm)
        """The module whose `state_dict` holds the average and its number of steps."""
        self.network: Network = self.with_state.module.eval().requires_grad_(False)  # type: ignore[assignment]
        """A copy of the network, with the averaged weights."""

    def update(self) -> None:
        """Add the network's present weights. Call this after each step."""
        self.with_state.update_parameters(self._learning_network)
