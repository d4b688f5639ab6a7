"""The quantiles of a mixture, by bisection. Compiled, since numpy took ten times the networks' time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from .distributions import KNOTS, SCORES, STEP

_HALVINGS = 9
_RUN = 256
"""So many pixels' knots stay in the fastest cache."""

_STEP, _FIRST = np.float32(STEP), np.float32(SCORES[0])
_ZERO, _HALF, _ONE, _TINY = np.array([0, 0.5, 1, 1e-30], np.float32)
_D1, _D2, _D3, _D4, _D5, _D6 = np.array(
    [0.0498673470, 0.0211410061, 0.0032776263, 0.0000380036, 0.0000488906, 0.0000053830], np.float32
)
# Reordering is allowed, which lets the loops over pixels be vectorised; dropping NaN is not.
_compiled: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"}
)


@_compiled
def _below(knots: Any, slopes: Any, values: Any, shares: Any) -> None:
    """As `Mixture.below`, times the members. Φ is Abramowitz and Stegun's 26.2.19, to 2e-7."""
    shares[:] = 0
    for member in range(len(knots)):
        own, slope = knots[member], slopes[member]
        for p in range(_RUN):
            place = min((values[p] - own[0, p]) * slope[0, p], _ONE)
            for k in range(1, KNOTS - 2):
                place += min(max((values[p] - own[k, p]) * slope[k, p], _ZERO), _ONE)
            place += max((values[p] - own[KNOTS - 2, p]) * slope[KNOTS - 2, p], _ZERO)
            score = place * _STEP + _FIRST
            z = min(abs(score), np.float32(9))
            t = _ONE + z * (_D1 + z * (_D2 + z * (_D3 + z * (_D4 + z * (_D5 + z * _D6)))))
            t *= t
            t *= t
            t *= t
            tail = _HALF / (t * t)
            shares[p] += tail if score < 0 else _ONE - tail


@_compiled
def solve(knots: Any, levels: Any, lowest: Any, highest: Any) -> Any:
    """`knots` is (member, knot, pixel); each quantile lies between `lowest` and `highest`."""
    members, _, pixels = knots.shape
    found = np.empty_like(lowest)
    own = np.zeros((members, KNOTS, _RUN), np.float32)
    slopes = np.zeros((members, KNOTS, _RUN), np.float32)
    left, width, middle = (
        np.zeros(_RUN, np.float32),
        np.zeros(_RUN, np.float32),
        np.zeros(_RUN, np.float32),
    )
    under, over, shares = (
        np.zeros(_RUN, np.float32),
        np.zeros(_RUN, np.float32),
        np.zeros(_RUN, np.float32),
    )
    for start in range(0, pixels, _RUN):
        count = min(_RUN, pixels - start)
        for member in range(members):
            for k in range(KNOTS):
                source, target = knots[member, k, start : start + count], own[member, k]
                for p in range(count):
                    target[p] = source[p]
            for k in range(KNOTS - 1):
                for p in range(_RUN):
                    slopes[member, k, p] = _ONE / max(
                        own[member, k + 1, p] - own[member, k, p], _TINY
                    )
        for index in range(len(levels)):
            wanted = np.float32(levels[index] * members)
            for p in range(count):
                left[p] = lowest[index, start + p]
                width[p] = highest[index, start + p] - left[p]
            under[:], over[:] = -1, 1
            for _ in range(_HALVINGS):
                for p in range(_RUN):
                    width[p] *= _HALF
                    middle[p] = left[p] + width[p]
                _below(own, slopes, middle, shares)
                for p in range(_RUN):
                    miss = shares[p] - wanted
                    left[p] = middle[p] if miss < 0 else left[p]
                    under[p] = miss if miss < 0 else under[p]
                    over[p] = over[p] if miss < 0 else miss
            for p in range(count):
                found[index, start + p] = left[p] + width[p] * under[p] / (under[p] - over[p])
    return found
