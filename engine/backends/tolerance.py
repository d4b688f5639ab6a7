"""How far a faster precision may move a network's results. Each family has its own rule."""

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
    """The deviation that is allowed. It is the root mean square over the pixels that counts."""


Tolerance = Callable[[Mapping[str, Floats]], Compared]
"""Takes a network's outputs as (channel, pixel). It must be hashable, and equal for equal rules."""


def at_pixels(outputs: Tensors, names: Iterable[str], pixels: Mask) -> dict[str, Floats]:
    """Return these outputs of a batch at some pixels of each tile, as a `Tolerance` takes them."""
    return {name: np.concatenate(outputs[name][..., pixels], axis=1, dtype=float) for name in names}


def rms(values: Floats) -> Floats:
    """Return the root mean square of each row."""
    result: Floats = np.sqrt(np.square(values).mean(axis=1))
    return result


def even_weights(allowed: Floats) -> Floats:
    """Return weights for the pixels that cap the few largest allowances.

    A huge standard deviation, as under a cloud, must not excuse errors everywhere else.
    """
    cap = 2 * np.percentile(allowed, 90, axis=1)[:, None]
    weights: Floats = np.divide(
        cap, allowed, out=np.ones_like(allowed), where=(allowed > cap) & (cap > 0)
    )
    return weights


def excess(found: Floats, expected: Compared) -> float:
    """Return the deviation as a multiple of what is allowed, for the quantity where it is worst."""
    errors, allowed = found - expected.values, expected.allowed
    multiples = [
        rms(weights * errors) / np.maximum(rms(weights * allowed), 1e-30)
        for weights in (np.ones_like(allowed), even_weights(allowed))
    ]
    worst = float(np.max(multiples))
    return math.inf if math.isnan(worst) else worst
