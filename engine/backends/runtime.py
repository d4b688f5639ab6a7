"""A runtime: a network that is ready to run on tiles of one shape."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...models.graphs.sessions import Tensors

Run = Callable[[Tensors], dict[str, Any]]
"""A function that runs a network: it takes named tensors, and returns named tensors.

The next call from the same thread may overwrite the arrays that it returned.
"""

IN_FLOAT32 = "share_in_float32"
"""The key of an extra result of an int8 run: the share of its pixels that had to run in float32."""


@dataclass(frozen=True)
class Runtime:
    """A function that runs a network, with the threads and the batch size that suit it."""

    run: Run
    precision: str
    workers: int = 1
    """How many threads should call `run` at once."""
    batch: int = 1
    """How many tiles each call of `run` takes."""
