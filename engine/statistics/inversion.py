"""The quantiles of a mixture. Compiled, since numpy takes ten times the networks' time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...models.format.knots import KNOTS, SCORES, STEP
from ..support.compiling import compiled

_TOLERANCE = 0.002
"""Of the probability in the nearer tail."""
_SECANTS, _MOST_STEPS = 5, 24
_REACH = np.float32(4)
"""The last step's slope is at most this many times the first's, so it cannot leap over a gap."""
_RUN = 128
"""So many pixels' knots stay in the fastest cache."""

_STEP, _FIRST = np.float32(STEP), np.float32(SCORES[0])
_ZERO, _HALF, _ONE, _TINY = np.array([0, 0.5, 1, 1e-30], np.float32)
_D1, _D2, _D3, _D4, _D5, _D6 = np.array(
    [0.0498673470, 0.0211410061, 0.0032776263, 0.0000380036, 0.0000488906, 0.0000053830], np.float32
)


@compiled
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


@compiled
def _load(knots: Any, start: int, own: Any, slopes: Any) -> None:
    """A run of pixels, and the inverse gaps between their knots. The last run may be short."""
    count = min(_RUN, knots.shape[2] - start)
    for member in range(len(knots)):
        for k in range(KNOTS):
            source, target = knots[member, k, start : start + count], own[member, k]
            for p in range(count):
                target[p] = source[p]
        for k in range(KNOTS - 1):
            lower, upper, slope = own[member, k], own[member, k + 1], slopes[member, k]
            for p in range(_RUN):
                slope[p] = _ONE / max(upper[p] - lower[p], _TINY)


@compiled
def _search(own: Any, slopes: Any, level: float, score: float, work: Any) -> None:
    """Leave the quantiles in `work[0]`, by the secant method, from the average of the members'.

    The answer lies between the members' quantiles. A step that leaves what is known of that range
    halves it instead, and so does every other step where the members are so far apart that
    secants are slow. A pixel that is near enough takes a last, short step, and then stays, however
    long the others in its run go on.
    """
    value, low, high, gain = work[0], work[1], work[2], work[3]
    shares, before, missed, reach = work[4], work[5], work[6], work[7]
    members, place = len(own), (score - SCORES[0]) / STEP
    k = min(max(int(place), 0), KNOTS - 2)
    along, weight = np.float32(place - k), np.float32(1 / members)
    # A first step needs a slope: this is dq/dF of one member, per gap between its knots.
    scale = np.float32(math.sqrt(math.tau) * math.exp(score * score / 2) / (STEP * members**2))
    value[:], gain[:], low[:], high[:] = 0, 0, np.inf, -np.inf
    for member in range(members):
        lower, upper = own[member, k], own[member, k + 1]
        for p in range(_RUN):
            quantile = lower[p] + along * (upper[p] - lower[p])
            value[p] += quantile * weight
            gain[p] += (upper[p] - lower[p]) * scale
            low[p], high[p] = min(low[p], quantile), max(high[p], quantile)
    for p in range(_RUN):
        reach[p] = _REACH * gain[p]
    wanted, near = (
        np.float32(level * members),
        np.float32(_TOLERANCE * members * min(level, 1 - level)),
    )
    for step in range(_MOST_STEPS):
        _below(own, slopes, value, shares)
        far, halve = 0, step >= _SECANTS and step % 2 == 1
        for p in range(_RUN):
            x, miss = value[p], shares[p] - wanted
            secant = (x - before[p]) / (miss - missed[p])
            slope = secant if (step > 0) & (secant > 0) & (secant < np.inf) else gain[p]
            left, right = (x, high[p]) if miss < 0 else (low[p], x)
            guess, middle = x - miss * slope, left + _HALF * (right - left)
            is_open = reach[p] >= 0
            is_far = is_open & (abs(miss) > near) & (left < middle) & (middle < right)
            inside = (guess >= left) & (guess <= right)
            moved = middle if halve | (not inside) else guess
            last = min(max(x - miss * min(slope, reach[p]), left), right)
            value[p] = moved if is_far else last if is_open else x
            reach[p] = reach[p] if is_far else -_ONE
            low[p], high[p], before[p], missed[p], gain[p] = left, right, x, miss, slope
            far += is_far
        if not far:
            break


@compiled
def solve(knots: Any, levels: Any, scores: Any) -> Any:
    """(level, pixel), for `knots` as (member, knot, pixel) and the levels' normal `scores`."""
    members, _, pixels = knots.shape
    found = np.empty((len(levels), pixels), np.float32)
    own = np.zeros((members, KNOTS, _RUN), np.float32)
    slopes, work = np.zeros_like(own), np.zeros((8, _RUN), np.float32)
    for start in range(0, pixels, _RUN):
        _load(knots, start, own, slopes)
        for index in range(len(levels)):
            _search(own, slopes, levels[index], scores[index], work)
            for p in range(min(_RUN, pixels - start)):
                found[index, start + p] = work[0, p]
    return found
