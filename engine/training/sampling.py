"""Where one member's crops lie: at random for learning, and always the same for validation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...models.networks.architectures import Architecture
from ..data.batches import Crop, crop_pixels, turned_places
from ..data.chips import Chips
from ..data.folds import Folds
from ..support.arrays import Floats, Integers

MOST_LABELS = 4096
"""The loss is taken on at most this many of a batch's labels."""

_CELLS_PER_CROP = 4
"""A crop is at least this many of the map's cells wide."""

_FEWEST_CROPS = 8
_COUNTED_BATCHES, _DRAWN_BATCHES = 6, 40

_SPARSE_LABELS = 3
"""Labels are sparse if a crop around one holds fewer than this many, on average."""

_VALIDATION_SIDE, _VALIDATION_CROPS, _VALIDATION_BATCH_SIZE = 64, 96, 8
_SPARSE_VALIDATION_PIXELS = 80_000

_LABELS_SEARCHED_PER_SQUARE = 50
"""To find squares with held-out labels, this many labels are looked at for each one wanted."""


@dataclass(frozen=True)
class CropShape:
    """The crops of one batch."""

    side: int
    count: int
    margin: int
    """The label around which a crop is cut lies at least this far from its edges."""


class Sampler:
    """Lays out crops around the labels outside one fold, or around those inside it."""

    def __init__(
        self,
        chips: Chips,
        folds: Folds,
        fold: int,
        architecture: Architecture,
        weigh: Callable[[Floats], Floats] | None = None,
    ) -> None:
        """`weigh` gives labels their weights in the drawing of crops. Otherwise all are equal."""
        self._chips = chips
        self._fold = fold
        is_held_out = folds.of_sample == fold
        self._training_labels = chips.label_sample[~is_held_out]
        self._held_out_labels = chips.label_sample[is_held_out]
        self.training_values = chips.arrays["labels"][chips.sampled_rows()[~is_held_out]]
        """An even sample of the labels that the member learns from, as (label, target)."""
        weights = weigh(self.training_values) if weigh else np.ones(len(self.training_values))
        self._cumulative_weights = np.cumsum(weights / weights.sum())[:-1]
        cell = chips.cell
        side = max(architecture.crop_size, _CELLS_PER_CROP * cell)
        count = round(architecture.batch_size * (architecture.crop_size / side) ** 2)
        # A large label must not be cut by the edge of its crop.
        self.shape = CropShape(side, max(_FEWEST_CROPS, count), cell - 1)
        counts = self._label_counts()
        self._is_sparse = False
        are_few = counts.mean() < _SPARSE_LABELS * self.shape.count
        if architecture.reach == 0 or (architecture.reach and are_few):
            # Pixels beyond the network's reach from a label would be computed for nothing.
            self._is_sparse = True
            margin = architecture.reach + cell - 1
            self.shape = CropShape(2 * margin + 1, 2 * self.shape.count, margin)
            counts = self._label_counts()
        self.label_slots = min(MOST_LABELS, int(1.25 * counts.max()) + self.shape.count)
        """The loss is taken on at most this many labels. Few batches have more, unless it is 4096."""

    def _label_counts(self) -> Integers:
        """Return about how many training labels some random batches hold."""
        generator = np.random.default_rng(0)
        counts = []
        for _ in range(_COUNTED_BATCHES):
            batch = self._chips.batch(self.random_crops(generator, False), self.shape.side)
            is_used = batch.is_labelled & (batch.folds != self._fold)
            if self._chips.cell == 1:
                counts.append(is_used.sum())
            else:
                by_crop = zip(batch.units, is_used, strict=True)
                counts.append(sum(len(np.unique(units[own])) for units, own in by_crop))
        return np.array(counts)

    def drawn_values(self) -> Floats:
        """Return the training labels in many random crops, as (label, target)."""
        generator, side = np.random.default_rng(0), self.shape.side
        crops = [self.random_crops(generator, False) for _ in range(_DRAWN_BATCHES)]
        layout = self._chips.layout(np.concatenate(crops), side)
        pixels = crop_pixels(
            layout, turned_places(side)[:1], blank=len(self._chips.arrays["folds"]) - 1
        )
        labels = self._chips.arrays["labels"][
            pixels[self._chips.arrays["folds"][pixels] != self._fold]
        ]
        values: Floats = labels[~np.isnan(labels).all(axis=1)]
        return values

    def random_crops(self, generator: np.random.Generator, is_turned: bool) -> Integers:
        """Return crops around random training labels, as rows with the fields of a `Crop`."""
        side, count, margin = self.shape.side, self.shape.count, self.shape.margin
        labels = self._training_labels[
            self._cumulative_weights.searchsorted(generator.random(count))
        ]
        down, across = generator.integers(margin, side - margin, (2, count))
        turns, flips = generator.integers([[4], [2]], size=(2, count)) * is_turned
        return _crops_around(labels, down, across, turns, flips)

    @cached_property
    def validation_batches(self) -> list[tuple[Integers, int]]:
        """The `Chips.layout` of each batch of held-out labels, and the side of its crops."""
        if self._is_sparse:
            side, margin = self.shape.side, self.shape.margin
            labels = self._held_out_labels[: _SPARSE_VALIDATION_PIXELS // (side + 1) ** 2]
            crops = _crops_around(labels, margin, margin, 0, 0)
        else:
            side = _VALIDATION_SIDE
            crops = np.array(self.held_out_squares(side, _VALIDATION_CROPS))
        size = min(MOST_LABELS, _VALIDATION_BATCH_SIZE * (_VALIDATION_SIDE // side) ** 2)
        layout = self._chips.layout(crops, side)
        return [(layout[first : first + size], side) for first in range(0, len(layout), size)]

    def held_out_squares(self, side: int, limit: int) -> list[Crop]:
        """Return up to `limit` squares that hold held-out labels, in random order."""
        labels = self._held_out_labels[: _LABELS_SEARCHED_PER_SQUARE * limit]
        squares = np.c_[
            labels["chip"], labels["row"] // side * side, labels["column"] // side * side
        ]
        _, firsts = np.unique(squares, axis=0, return_index=True)
        return [Crop(*square) for square in squares[np.sort(firsts)[:limit]].tolist()]


def _crops_around(labels: NDArray[Any], down: Any, across: Any, turns: Any, flips: Any) -> Integers:
    """Return crops in which these labels lie so far down and across."""
    columns = labels["chip"], labels["row"] - down, labels["column"] - across, turns, flips
    return np.column_stack(np.broadcast_arrays(*columns)).astype(np.int64)
