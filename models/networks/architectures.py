"""The architectures that Train offers. Each is a record of how to build and train a network."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from . import unets
from .resnet import Pretrained, resnet18
from .unets import UNet


@dataclass(frozen=True)
class Architecture:
    """How to build one kind of network, and the settings with which it is trained."""

    name: str
    build: Callable[[int, int], UNet]
    """Makes a network from its numbers of input and output channels."""
    rate: float = 1e-3
    """The learning rate."""
    wide_kernel_rate: float = 1e-3
    """The learning rate of the kernels that are wider than one pixel."""
    crop_size: int = 64
    """The side of the crops that it is trained on, in pixels."""
    batch_size: int = 8
    """The number of crops in a batch."""
    can_be_pruned: bool = False
    """Whether channels that never fire are removed after training. This needs `UNet.links`."""
    overlap: int | None = None
    """How many pixels neighbouring tiles must share in prediction. None takes the default."""
    reach: int | None = None
    """How many pixels it sees in each direction, if those are so few that crops can be cut to it."""

    has_norm: bool = False
    """Whether it has batch norm."""
    start: Callable[[Any], None] | None = None
    """Gives an untrained member the weights that it starts from, if those are not random."""

    def overlap_for(self, cell: int) -> int | None:
        """Return the overlap for outputs that are averaged over squares of this side."""
        return None if self.overlap is None else self.overlap + cell // 2 * 4


LEAN = Architecture(
    "lean",
    unets.lean,
    rate=6e-3,
    # A 3×3 kernel sums nine times as many updates as a 1×1. At the same rate, and without batch
    # norm, it would drive most channels of the coarse levels to zero for good.
    wide_kernel_rate=1.8e-3,
    can_be_pruned=True,
    # The network sees further than this, but its seams stay near 2 % of its standard deviation.
    overlap=16,
)
NEAR = Architecture(
    "near",
    unets.near,
    rate=1e-2,
    wide_kernel_rate=4e-3,
    crop_size=24,
    batch_size=24,
    overlap=8,
    reach=2,
)
PIXEL = Architecture(
    "pixel", unets.pixel, rate=6e-3, crop_size=4, batch_size=256, overlap=0, reach=0
)
WIDE = replace(
    LEAN,
    name="wide",
    build=unets.wide,
    rate=4e-3,
    wide_kernel_rate=1.2e-3,
    batch_size=16,
    overlap=32,
)
BIOMASS = Architecture("biomass", unets.biomass, has_norm=True)
RESIDUAL = Architecture("residual", unets.residual, has_norm=True)

RESNET = Architecture("resnet18", resnet18, 2e-3, 4e-4, overlap=32, has_norm=True)

ARCHITECTURES = {own.name: own for own in (PIXEL, NEAR, LEAN, WIDE, BIOMASS, RESIDUAL, RESNET)}


def named(name: str, pretrained: str) -> Architecture:
    """Return an architecture by its name. `pretrained` says where the weights of `RESNET` come from."""
    chosen = ARCHITECTURES[name]
    return replace(chosen, start=Pretrained(pretrained)) if chosen is RESNET else chosen
