"""The state of an unfinished training, so that the same job goes on where it was interrupted."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from ...models.networks.member import Member
from ..support.cache import cache_folder
from .learner import TrainingRun


class Checkpoint:
    """It is a convenience: one that cannot be written or read is done without."""

    def __init__(self, run: TrainingRun, objective: object, members: Sequence[Member]) -> None:
        """A training goes on from it only with the same data, settings and untrained members."""
        identity = run.chips.digest.hexdigest(), run.seed, run.device, objective, members
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        self._file = cache_folder("training") / f"{key}.pt"
        self._due = 0.0

    def load(self) -> dict[str, Any] | None:
        with suppress(OSError, RuntimeError, EOFError):
            state: dict[str, Any] = torch.load(self._file, "cpu", weights_only=True)
            return state
        return None

    def save(self, state: Callable[[], dict[str, Any]]) -> None:
        """As often as it can while taking under 2 % of the time."""
        start = time.monotonic()
        if start >= self._due:
            partial = self._file.with_suffix(f".{os.getpid()}")
            with suppress(OSError, RuntimeError):
                torch.save(state(), partial)
                partial.replace(self._file)
            self._due = start + 50 * (time.monotonic() - start)

    def remove(self) -> None:
        with suppress(OSError):
            self._file.unlink()
