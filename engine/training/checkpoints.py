"""The state of an unfinished training, so that the same job goes on where it was interrupted."""

from __future__ import annotations

import hashlib
import io
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from ...models.networks.member import Member
from ..support.cache import cache_folder
from ..support.seals import read_sealed, write_sealed
from .learner import TrainingRun

_PAUSE_FACTOR = 50
"""The next save is due after this many times the duration of the last, so saving takes 2 %."""


class Checkpoint:
    """A file in the cache that holds the state of an unfinished training.

    A training finds it only if it has the same data, settings and untrained members. The file is a
    convenience: if it cannot be written or read, training goes on without it.
    """

    def __init__(self, run: TrainingRun, objective: object, members: Sequence[Member]) -> None:
        identity = run.chips.digest.hexdigest(), run.seed, run.device, objective, members
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        self._file = cache_folder("training") / f"{key}.pt"
        self._next_save = 0.0

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, or None if there is none or it is damaged."""
        if content := read_sealed(self._file):
            with suppress(Exception):  # Unpickling can raise any kind of error.
                state: dict[str, Any] = torch.load(io.BytesIO(content), "cpu", weights_only=True)
                return state
        return None

    def save(self, state: Callable[[], dict[str, Any]], at_once: bool = False) -> None:
        """Save what `state` returns: `at_once`, or only if saving takes under 2 % of the time."""
        start = time.monotonic()
        if at_once or start >= self._next_save:
            with suppress(OSError, RuntimeError), io.BytesIO() as content:
                torch.save(state(), content)
                write_sealed(self._file, content.getvalue())
            self._next_save = start + _PAUSE_FACTOR * (time.monotonic() - start)

    def remove(self) -> None:
        with suppress(OSError):
            self._file.unlink()
