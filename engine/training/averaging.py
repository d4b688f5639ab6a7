"""A running average of a network's weights, which is what gets validated and saved.

It does what a decaying learning rate would do, without needing to know when training will end.
"""

from __future__ import annotations

import copy
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


def _averaged_tensors(network: nn.Module) -> list[Tensor]:
    """Return a network's weights, and the running statistics of its batch norms."""
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    statistics = [own for norm in norms for own in norm.buffers() if own.is_floating_point()]
    return [*network.parameters(), *statistics]


class WeightAverage(Generic[Network]):
    """The running average of a network's weights.

    It reaches back over about the share `memory` of the steps so far.
    """

    def __init__(self, network: Network, memory: float) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        """A copy of the network, with the averaged weights."""
        self._memory = memory
        self._pairs = list(zip(*map(_averaged_tensors, (self.network, network)), strict=True))
        # This is a tensor, so that a recorded step counts too.
        self._steps = torch.zeros((), device=self._pairs[0][0].device)

    @torch.no_grad()
    def update(self) -> None:
        """Add the network's present weights. Call this after each step."""
        share = 1 / (1 + self._memory * self._steps)
        for average, weights in self._pairs:
            average.lerp_(weights, share)
        self._steps += 1

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._steps.copy_(state["steps"])
