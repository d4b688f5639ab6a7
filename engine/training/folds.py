"""Folds of whole blocks of ground, because neighbouring pixels share their errors.

Validation on random pixels flatters a map (Ploton et al. 2020). Blocks are as large as the labels
allow, and lie on the ground, so every date of one place is in one fold.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...jobs.errors import Refusal
from ..arrays import Floats, Integers
from .chips import Chips

LEAST_LABELS = 30
_BLOCKS_PER_FOLD = 8


@dataclass(frozen=True)
class Folds:
    count: int
    of_pool: Integers
    side: float
    """Of a block, in pixels."""

    def of_member(self, member: int) -> int:
        return member % self.count


def _blocks(x: Floats, y: Floats, origin: tuple[float, float], side: float) -> Integers:
    column, row = (
        np.floor((a - o) / side).astype(np.int64) for a, o in zip((x, y), origin, strict=True)
    )
    keys: Integers = (column << 32) + row
    return keys


def assign(chips: Chips, members: int, seed: int, name: str) -> Folds:
    """Put every label into a fold, in the last plane of its chip."""
    x, y = chips.pool["x"], chips.pool["y"]
    pixel = abs(chips.chips[0].ground.determinant) ** 0.5
    origin = float(x.min()) - pixel / 2, float(y.min()) - pixel / 2
    places = len(np.unique(_blocks(x, y, origin, pixel / 2)))
    if places < LEAST_LABELS:
        raise Refusal(
            f"{name} has labels at only {places} places on the scenes; at least {LEAST_LABELS} are "
            "needed, so that some can be held out to measure the error."
        )
    count = min(max(members, 5), 10)
    pixels = max(1, round(max(np.ptp(x), np.ptp(y)) / pixel))
    while pixels > 1:
        shares = np.unique(
            _blocks(x[:20_000], y[:20_000], origin, pixels * pixel), return_counts=True
        )[1]
        if shares.sum() ** 2 / np.square(shares).sum() >= _BLOCKS_PER_FOLD * count:
            break  # that ratio counts a block by how full it is
        pixels = int(pixels / 1.2)
    keys, of_pool, sizes = np.unique(
        _blocks(x, y, origin, pixels * pixel), return_inverse=True, return_counts=True
    )
    folds, filled = np.empty(len(keys), np.int64), np.zeros(count)
    jitter = np.random.default_rng(seed).uniform(0.5, 1, len(keys))
    for block in np.argsort(-sizes * jitter):
        folds[block] = filled.argmin()
        filled[folds[block]] += sizes[block]
    for index, chip in enumerate(chips.chips):
        values = chips[index]
        ground = chip.ground @ (values[..., -2].astype(float), values[..., -1].astype(float))
        own = _blocks(ground[0], ground[1], origin, pixels * pixel)
        nearest = np.searchsorted(keys, own).clip(max=len(keys) - 1)  # the pool may lack a block
        values[..., -1] = folds[nearest]
    return Folds(count, folds[of_pool], pixels)
