"""A runtime: a network that is ready to run on tiles of one shape."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...models.graphs.sessions import Tensors

Run = Callable[[Tensors], dict[str, Any]]
"""From named tensors to named tensors. Results may be overwritten by the thread's next call."""

IN_FLOAT32 = "share_in_float32"
"""A run in int8 also gives this: the share of its pixels that had to run in float32."""


@dataclass(frozen=True)
class Runtime:
    run: Run
    precision: str
    workers: int = 1
    """How many threads should call `run` at once."""
    helpers: int = 1
    """How many threads can turn its results into layers."""
    batch: int = 1
