"""Cut crops as tensors, and pick the labels in them, on whichever device training runs.

No shape here depends on the data, and nothing is read back from the device: labels are masked, and
never selected. So a GPU can record a whole training step once, and replay it.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.batches import Batch, crop_pixels, turned_places
from ..data.chips import Chips

_CARD_SHARE = 0.4
"""The chips are kept on a GPU if they take at most this share of its free memory."""

_WHOLE_SHARE = 0.75
"""A large label on the edge of a crop is used only if this share of a cell is inside."""


class Crops(NamedTuple):
    """The parts of a `Batch`, as tensors."""

    predictors: Tensor
    labels: Tensor
    folds: Tensor
    units: Tensor


class Cutter:
    """Cuts crops from the chips: on the GPU if those fit there, and otherwise on the CPU."""

    def __init__(self, chips: Chips, device: str) -> None:
        self._chips = chips
        self._copies: list[Tensor] = []
        if device == "cuda":
            size = sum(part.nbytes for part in self._parts())
            if size <= _CARD_SHARE * torch.cuda.mem_get_info()[0]:
                self._copies = [part.to(device) for part in self._parts()]
        self.device = device if self._copies else "cpu"
        self._places: dict[int, Tensor] = {}
        self._lock = threading.Lock()

    def _parts(self) -> list[Tensor]:
        # These are not kept, because they would keep the scratch files mapped.
        return [torch.from_numpy(self._chips.arrays[part.name]) for part in fields(Batch)]

    def cut(self, layout: Tensor, side: int) -> Crops:
        """Return the crops that a `Chips.layout` describes. It must be on this cutter's device."""
        with self._lock:
            if side not in self._places:
                self._places[side] = torch.from_numpy(turned_places(side)).to(self.device)
        parts = self._copies or self._parts()
        places = self._places[side].index_select(0, layout[:, -1])
        pixels = crop_pixels(layout, places, blank=len(parts[0]) - 1)
        return Crops(
            *(
                part.index_select(0, pixels.flatten()).view(*pixels.shape, *part.shape[1:])
                for part in parts
            )
        )


def unit_groups(units: Tensor, is_wanted: Tensor, cell: int) -> tuple[Tensor, Tensor]:
    """Group the pixels of each large label in each crop. Both arguments are (crop, row, column).

    Return the number of each pixel's group, and for each possible number whether it is a usable
    label. Labels that the edge of a crop cuts are not, unless there are no others.
    """
    crop_count, side, _ = units.shape
    keys = torch.where(is_wanted, units, torch.iinfo(units.dtype).min).flatten(1)
    in_order, order = keys.sort(dim=1)
    is_first = torch.cat([torch.ones_like(keys[:, :1]), in_order.diff(dim=1) != 0], 1)
    numbers = is_first.flatten().cumsum(0).view_as(keys) - 1
    groups = torch.empty_like(numbers).scatter_(1, order, numbers).flatten()

    is_rim = torch.arange(side, device=units.device) % max(1, side - 1) == 0
    on_edge = (is_rim[:, None] | is_rim).repeat(crop_count, 1, 1)
    sizes, edge_pixels = (
        torch.zeros_like(groups).index_add_(0, groups, counted.flatten().long())
        for counted in (is_wanted, is_wanted & on_edge)
    )
    is_whole = (sizes > 0) & ((edge_pixels == 0) | (sizes >= _WHOLE_SHARE * cell**2))
    return groups, torch.where(is_whole.any(), is_whole, sizes > 0)


@dataclass(frozen=True)
class PickedLabels:
    """A fixed number of slots, each with one label of some crops or with none."""

    slots: Tensor
    """The pixel in each slot, or the group of pixels if labels are large."""
    is_filled: Tensor
    groups: Tensor | None
    """The group of each pixel, if labels are large."""

    @classmethod
    def of(
        cls, crops: Crops, is_wanted: Tensor, cell: int, count: int, start: Tensor | float
    ) -> PickedLabels:
        """Fill `count` slots with the wanted labels, or with evenly spaced ones if there are more.

        `start`, from 0 to 1, says where between the first two the spacing begins.
        """
        is_label = is_wanted & ~crops.labels.isnan().all(dim=-1)
        groups = None
        if cell > 1:
            groups, is_label = unit_groups(crops.units, is_label, cell)
        ranks = is_label.flatten().cumsum(0)
        spacing = (ranks[-1] / count).clamp(min=1)
        skipped = (start * spacing).floor()
        wanted_ranks = (torch.arange(count, device=ranks.device) * spacing + skipped).long()
        slots = torch.searchsorted(ranks, wanted_ranks, right=True)
        return cls(slots.clamp(max=len(ranks) - 1), slots < len(ranks), groups)

    def _sums(self, values: Tensor) -> Tensor:
        if self.groups is not None:
            values = values.float()
            values = torch.zeros_like(values).index_add(0, self.groups, values)
        return values.index_select(0, self.slots).float()

    def outputs(self, by_pixel: Tensor) -> Tensor:
        """Turn outputs of (pixel, output) into their means over each label, as (1, output, slot)."""
        means = self._sums(by_pixel)
        if self.groups is not None:
            means = means / self._sums(torch.ones_like(by_pixel[:, :1])).clamp(min=1)
        return means.T.contiguous()[None]

    def labels(self, crops: Crops) -> Tensor:
        """Return the labels as (slot, target), with NaN in the empty slots."""
        values = crops.labels.flatten(0, 2)
        if self.groups is None:
            means = self._sums(values)
        else:
            means = self._sums(values.nan_to_num()) / self._sums(~values.isnan())
        return torch.where(self.is_filled[:, None], means, torch.nan)
