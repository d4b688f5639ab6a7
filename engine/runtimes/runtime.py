"""A runtime: a network that is ready to run on tiles of one shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...models.sessions import Tensors

Run = Callable[[Tensors], dict[str, Any]]
"""From named tensors to named tensors. Results may be overwritten by the thread's next call."""


@dataclass(frozen=True)
class Runtime:
    run: Run
    workers: int = 1
    """How many threads should call `run` at once."""
    helpers: int = 1
    """How many threads can turn its results into layers."""
    batch: int = 1


def chained(stages: Sequence[Run]) -> Run:
    """Each stage may read the input, and whatever the stages before it gave."""

    def run(tensors: Tensors) -> dict[str, Any]:
        known = dict(tensors)
        for stage in stages:
            known |= stage(known)
        return known

    return run
