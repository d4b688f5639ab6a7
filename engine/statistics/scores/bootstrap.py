"""Intervals on the differences between two maps' scores, by drawing whole blocks of ground."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...support.arrays import Floats, Integers
from .events import Undefined

_CELLS = 20_000
_BLOCKS, _LEAST_BLOCKS = 30, 8
_DRAWS = 2000


class Blocks:
    """Sums of the maps' losses in small cells, which are joined into as few blocks as will do."""

    def __init__(self, pixels: int) -> None:
        """`pixels` is the size of all scenes together."""
        self._side = max(1, int(np.sqrt(pixels / _CELLS)))
        self._keys: list[Integers] = []
        self._sums: list[Floats] = []

    def add(self, scene: int, rows: Integers, columns: Integers, losses: Floats) -> None:
        """`losses` is (map, loss, sample)."""
        y, x = rows // self._side, columns // self._side
        width = int(np.ptp(x)) + 1
        cells = (y - y.min()) * width + x - x.min()
        counts = np.bincount(cells)
        used = np.flatnonzero(counts)
        sums = [np.bincount(cells, loss)[used] for loss in losses.reshape(-1, len(cells))]
        self._keys.append(
            np.c_[np.full(len(used), scene), used // width + y.min(), used % width + x.min()]
        )
        self._sums.append(np.array([counts[used], *sums]).T)

    def differences(self, index: int) -> dict[str, Any]:
        """The first map's RMSE, MAE and CRPS less those of another, each with a 95 % interval."""
        keys = np.concatenate(self._keys)
        while keys[:, 1:].any() and len(np.unique(keys // (1, 2, 2), axis=0)) >= _BLOCKS:
            keys[:, 1:] //= 2
        blocks = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        sums = np.array([np.bincount(blocks, own) for own in np.concatenate(self._sums).T]).T
        count = len(sums)
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS)
        totals = np.vstack([sums.sum(axis=0), draws @ sums])
        means = (totals[:, 1:] / totals[:, :1]).reshape(len(totals), -1, 3)
        means[..., 0] **= 0.5
        found = {}
        for name, values in zip(
            ("rmse", "mae", "crps"), (means[:, 0] - means[:, index]).T, strict=True
        ):
            ends: list[Any] = np.percentile(values[1:], (2.5, 97.5)).tolist()
            if count < _LEAST_BLOCKS:
                ends = [Undefined(f"the labels lie in only {count} blocks")] * 2
            found[name] = {"difference": float(values[0]), "low": ends[0], "high": ends[1]}
        return found
