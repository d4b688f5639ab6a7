"""Sampling from a stream in bounded memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Integers


class Reservoir:
    """A uniform random sample of at most `size` rows, from rows that arrive in batches.

    Each row gets a random key, and the rows with the smallest keys are the sample.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._generator = np.random.default_rng(0)
        self._rows: list[NDArray[Any]] = []
        self._keys: list[Floats] = []
        self._key_limit = 1.0
        """A new row can enter the sample only if its key is below this limit."""
        self._stored_count = 0
        self.count = 0
        """How many rows have been offered."""

    def add(self, rows: NDArray[Any]) -> None:
        """Offer these rows to the sample."""
        self.draw(len(rows), lambda picks: rows[picks])

    def draw(self, count: int, rows_at: Callable[[Integers], NDArray[Any]]) -> None:
        """Offer `count` rows to the sample, without having to build all of them.

        `rows_at` gets the indices of the rows that may be kept, and returns those rows.
        """
        keys = self._generator.random(count)
        picks = np.flatnonzero(keys < self._key_limit)
        self._rows.append(rows_at(picks))
        self._keys.append(keys[picks])
        self._stored_count += len(picks)
        self.count += count
        if self._stored_count > 2 * self._size:
            self.rows()  # This frees the rows that are not in the sample.

    def rows(self) -> NDArray[Any]:
        """Return the sample, in random order, and discard all other stored rows."""
        keys = np.concatenate(self._keys)
        kept = np.argsort(keys)[: self._size]
        self._rows, self._keys = [np.concatenate(self._rows)[kept]], [keys[kept]]
        self._stored_count = len(kept)
        if len(kept) == self._size:
            self._key_limit = keys[kept[-1]]
        return self._rows[0]
