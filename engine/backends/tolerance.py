"""Measure how far a faster precision changes a network's results, against what is allowed.

Each family has its own rule for what is allowed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...models.graphs.sessions import Tensors
from ..support.arrays import Floats, Mask


class Compared(NamedTuple):
    """The quantities that are compared between precisions. Both arrays are (quantity, pixel)."""

    values: Floats
    allowed: Floats
    """The deviation that is allowed. It limits the root mean square, and not each single pixel."""


Tolerance = Callable[[Mapping[str, Floats]], Compared]
"""A family's rule: it takes a network's outputs as (channel, pixel), and returns what to compare.

A tolerance must be hashable, and two tolerances with the same rule must be equal.
"""


def at_pixels(outputs: Tensors, names: Iterable[str], pixels: Mask) -> dict[str, Floats]:
    """Return a batch's named outputs at these pixels of each tile, as (channel, pixel)."""
    return {name: np.concatenate(outputs[name][..., pixels], axis=1, dtype=float) for name in names}


def rms(values: Floats) -> Floats:
    """Return the root mean square of each row."""
    result: Floats = np.sqrt(np.square(values).mean(axis=1))
    return result


def even_weights(allowed: Floats) -> Floats:
    """Return a weight for each pixel that caps the few largest of the allowed deviations.

    A huge standard deviation, as under a cloud, must not excuse errors everywhere else.
    """
    cap = 2 * np.percentile(allowed, 90, axis=1)[:, None]
    weights: Floats = np.divide(
        cap, allowed, out=np.ones_like(allowed), where=(allowed > cap) & (cap > 0)
    )
    return weights


def excess(values: Floats, expected: Compared) -> float:
    """Return how far `values` deviate from the `expected` ones, as a multiple of what is allowed.

    The result is that of the worst quantity, with equal weights or with `even_weights`.
    """
    errors = values - expected.values
    allowed = expected.allowed
    multiples = [
        rms(weights * errors) / np.maximum(rms(weights * allowed), 1e-30)
        for weights in (np.ones_like(allowed), even_weights(allowed))
    ]
    worst = float(np.max(multiples))
    return math.inf if math.isnan(worst) else worst
