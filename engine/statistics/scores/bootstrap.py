"""Confidence intervals on the differences between two maps' scores, by a block bootstrap.

Neighbouring pixels share their errors, so whole blocks of ground are drawn, not single pixels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...support.arrays import Floats, Integers
from ...support.names import counted
from .events import Undefined

_SQUARES = 20_000
"""The scenes are divided into about this many small squares."""

_WANTED_BLOCKS = 30
"""The side of the blocks is doubled as long as that leaves at least this many of them."""

_LEAST_BLOCKS = 8
"""With fewer blocks than this, there is no interval."""

_DRAWS = 2000


class BlockBootstrap:
    """Sums the maps' losses in small squares, and joins the squares into blocks at the end."""

    def __init__(self, pixels: int, names: Sequence[str] = ("rmse", "mae", "crps")) -> None:
        """`pixels` is the number of pixels in all scenes together.

        Each score in `names` is the mean of one loss, except that "rmse" is the root of that mean.
        """
        self._names = names
        self._side = max(1, int(np.sqrt(pixels / _SQUARES)))
        self._places: list[Integers] = []
        """For each batch, the scene, row and column of each square that has samples."""
        self._sums: list[Floats] = []
        """For each batch, each square's number of samples, followed by its sums of losses."""

    def add(self, scene: int, rows: Integers, columns: Integers, losses: Floats) -> None:
        """Add a batch of samples, which lie at these rows and columns of a scene.

        `losses` has the shape (map, loss, sample). The losses are in the order of their names.
        """
        y, x = rows // self._side, columns // self._side
        width = int(np.ptp(x)) + 1
        squares = (y - y.min()) * width + x - x.min()
        counts = np.bincount(squares)
        used = np.flatnonzero(counts)
        sums = [np.bincount(squares, loss)[used] for loss in losses.reshape(-1, len(squares))]
        self._places.append(
            np.c_[np.full(len(used), scene), used // width + y.min(), used % width + x.min()]
        )
        self._sums.append(np.array([counts[used], *sums]).T)

    def absorb(self, other: BlockBootstrap) -> None:
        """Add the batches that have been gathered elsewhere, for the same scenes."""
        self._places += other._places
        self._sums += other._sums

    def _block_sums(self) -> Floats:
        """Join the squares into blocks, and return a row of sums for each block."""
        places = np.concatenate(self._places)
        while places[:, 1:].any() and len(np.unique(places // (1, 2, 2), axis=0)) >= _WANTED_BLOCKS:
            places[:, 1:] //= 2
        blocks = np.unique(places, axis=0, return_inverse=True)[1].ravel()
        columns = np.concatenate(self._sums).T
        return np.array([np.bincount(blocks, column) for column in columns], float).T

    def differences(self, index: int) -> dict[str, Any]:
        """Return the first map's scores minus those of the map at `index`.

        Each comes as a dictionary with the `difference`, and the `low` and `high` ends of its
        95 % confidence interval.
        """
        sums = self._block_sums()
        count = len(sums)
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS)
        # The first row is for the blocks as they are, and each further row is for one draw.
        totals = np.vstack([sums.sum(axis=0), draws @ sums])
        scores = (totals[:, 1:] / totals[:, :1]).reshape(len(totals), -1, len(self._names))
        scores **= [0.5 if name == "rmse" else 1 for name in self._names]
        differences = {}
        for name, values in zip(self._names, (scores[:, 0] - scores[:, index]).T, strict=True):
            ends: list[Any] = np.percentile(values[1:], (2.5, 97.5)).tolist()
            if count < _LEAST_BLOCKS:
                ends = [Undefined(f"the labels lie in only {counted(count, 'block')}")] * 2
            differences[name] = {"difference": float(values[0]), "low": ends[0], "high": ends[1]}
        return differences
