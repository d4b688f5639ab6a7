"""Sampling from a stream in bounded memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Integers


class Reservoir:
    """An even sample of bounded size from rows that come in batches."""

    def __init__(self, size: int) -> None:
        self._size, self._generator = size, np.random.default_rng(0)
        self._rows: list[NDArray[Any]] = []
        self._keys: list[Floats] = []
        self._cut, self._held = 1.0, 0
        self.count = 0
        """How many rows have been offered."""

    def add(self, rows: NDArray[Any]) -> None:
        self.draw(len(rows), lambda picks: rows[picks])

    def draw(self, count: int, rows_at: Callable[[Integers], NDArray[Any]]) -> None:
        """Add `count` rows, of which only those that may be kept need to be made."""
        keys = self._generator.random(count)
        picks = np.flatnonzero(keys < self._cut)
        self._rows.append(rows_at(picks))
        self._keys.append(keys[picks])
        self._held, self.count = self._held + len(picks), self.count + count
        if self._held > 2 * self._size:
            self.rows()

    def rows(self) -> NDArray[Any]:
        """In random order."""
        keys = np.concatenate(self._keys)
        kept = np.argsort(keys)[: self._size]
        self._rows, self._keys = [np.concatenate(self._rows)[kept]], [keys[kept]]
        self._held = len(kept)
        self._cut = keys[kept[-1]] if len(kept) == self._size else self._cut
        return self._rows[0]
