"""Split the labels into folds. A fold is made of blocks: squares of ground that stay together.

Neighbouring pixels share their errors, so validation on random pixels flatters a map (Ploton et
al. 2020). Blocks lie on the ground, so all the dates of one place are in one fold.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...jobs.errors import Refusal
from ..support.arrays import Floats, Integers
from .chips import Chips

LEAST_LABELS = 30
"""Training needs labels at this many places or more, so that some can be held out."""

_FEWEST_FOLDS, _MOST_FOLDS = 5, 10
_BLOCKS_PER_FOLD = 8
_LABELS_FOR_THE_SIZE = 20_000
"""This many labels are enough to choose the block size."""


@dataclass(frozen=True)
class Folds:
    """How the labels of one training are split into folds."""

    count: int
    of_sample: Integers
    """The fold of each label in `Chips.label_sample`."""
    block_size: int
    """The side of a block, in pixels."""

    def of_member(self, member: int) -> int:
        """Return the fold that a member holds out."""
        return member % self.count


@dataclass(frozen=True)
class _Squares:
    """A grid of squares on the ground."""

    origin: tuple[float, float]
    side: float

    def numbers(self, x: Floats, y: Floats) -> Integers:
        """Return the number of the square that each place lies in."""
        column = np.floor((x - self.origin[0]) / self.side).astype(np.int64)
        row = np.floor((y - self.origin[1]) / self.side).astype(np.int64)
        numbers: Integers = (column << 32) + row
        return numbers


def _pixels_and_units(chips: Chips) -> tuple[_Squares, _Squares]:
    """Return squares of a pixel's size, and smaller ones that hold one label unit each.

    All the labels of a unit have one place.
    """
    x, y = chips.label_sample["x"], chips.label_sample["y"]
    pixel = abs(chips.chips[0].ground.determinant) ** 0.5
    pixels = _Squares((float(x.min()) - pixel / 2, float(y.min()) - pixel / 2), pixel)
    return pixels, replace(pixels, side=pixel / 2)


def effective_count(blocks: Integers) -> float:
    """Return how many blocks some labels fill, from the block of each.

    A block with few of the labels counts for little.
    """
    _, counts = np.unique(blocks, return_counts=True)
    return float(counts.sum() ** 2 / np.square(counts).sum())


def _block_size(x: Floats, y: Floats, pixels: _Squares, folds: int) -> int:
    """Return the largest side, in pixels, that gives each fold about eight blocks of labels."""
    size = max(1, round(max(np.ptp(x), np.ptp(y)) / pixels.side))
    x, y = x[:_LABELS_FOR_THE_SIZE], y[:_LABELS_FOR_THE_SIZE]
    while size > 1:
        blocks = replace(pixels, side=size * pixels.side)
        if effective_count(blocks.numbers(x, y)) >= _BLOCKS_PER_FOLD * folds:
            break
        size = int(size / 1.2)
    return size


def units_and_blocks(chips: Chips) -> tuple[Integers, Integers]:
    """Return the unit of each label in the sample, and its block if there were the fewest folds."""
    x, y = chips.label_sample["x"], chips.label_sample["y"]
    pixels, units = _pixels_and_units(chips)
    blocks = replace(pixels, side=_block_size(x, y, pixels, _FEWEST_FOLDS) * pixels.side)
    return units.numbers(x, y), blocks.numbers(x, y)


def _deal(sizes: Integers, count: int, seed: int) -> Integers:
    """Return each block's fold. The large blocks go first, each to the emptiest fold."""
    folds, filled = np.empty(len(sizes), np.int64), np.zeros(count)
    jitter = np.random.default_rng(seed).uniform(0.5, 1, len(sizes))
    for block in np.argsort(-sizes * jitter):
        folds[block] = filled.argmin()
        filled[folds[block]] += sizes[block]
    return folds


def assign(chips: Chips, members: int, seed: int, name: str) -> Folds:
    """Give every label in the chips its fold and its unit. Messages call the labels `name`."""
    x, y = chips.label_sample["x"], chips.label_sample["y"]
    pixels, units = _pixels_and_units(chips)
    if (places := len(np.unique(units.numbers(x, y)))) < LEAST_LABELS:
        raise Refusal(
            f"{name} has labels at only {places} places on the scenes; at least {LEAST_LABELS} are "
            "needed, so that some can be held out to measure the error."
        )
    count = min(max(members, _FEWEST_FOLDS), _MOST_FOLDS)
    size = _block_size(x, y, pixels, count)
    blocks = replace(pixels, side=size * pixels.side)
    sampled_blocks, block_of_sample, sizes = np.unique(
        blocks.numbers(x, y), return_inverse=True, return_counts=True
    )
    folds = _deal(sizes, count, seed)
    for chip in range(len(chips.chips)):
        x, y = chips.unit_places(chip)
        # A block that the sample lacks takes the fold of the next one in order.
        block = np.searchsorted(sampled_blocks, blocks.numbers(x, y)).clip(max=len(sizes) - 1)
        chips.set_folds(chip, folds[block], units.numbers(x, y))
    return Folds(count, folds[block_of_sample], size)
