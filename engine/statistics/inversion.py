"""Find the quantiles of a mixture by inverting its distribution function.

The loops are compiled, because numpy would take ten times as long as the networks do. They work on
a run of `_RUN` pixels at a time. `models/format/knots.py` explains knots and normal scores.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...models.format.knots import KNOTS, SCORES, STEP
from ..support.compiling import compiled

_TOLERANCE = 0.002
"""A quantile may miss its level by this share of the probability in the nearer tail."""

_SECANT_STEPS = 5
"""After this many steps, every second step is a bisection."""

_MOST_STEPS = 24

_MOST_SLOPE_RATIO = np.float32(4)
"""The last step's slope is at most this many times the first's, so it cannot leap over a gap."""

_RUN = 128
"""The knots of this many pixels fit in the processor's fastest cache."""

# These constants are float32, so that the loops do not compute in float64.
_STEP = np.float32(STEP)
_FIRST_SCORE = np.float32(SCORES[0])
_ZERO, _HALF, _ONE, _TINY = np.array([0, 0.5, 1, 1e-30], np.float32)

_D1, _D2, _D3, _D4, _D5, _D6 = np.array(
    [0.0498673470, 0.0211410061, 0.0032776263, 0.0000380036, 0.0000488906, 0.0000053830], np.float32
)
"""The coefficients of Abramowitz and Stegun's formula 26.2.19, which gives Φ to within 2e-7."""


@compiled
def _sum_probabilities(run_knots: Any, inverse_gaps: Any, values: Any, sums: Any) -> None:
    """Fill `sums` with each pixel's probability of less than its value, summed over the members.

    The result is `Mixture.below` times the number of members.
    """
    sums[:] = 0
    for member in range(len(run_knots)):
        knots, inverse = run_knots[member], inverse_gaps[member]
        for p in range(_RUN):
            # The position is 0 at the first knot, 1 at the second, and so on.
            position = min((values[p] - knots[0, p]) * inverse[0, p], _ONE)
            for k in range(1, KNOTS - 2):
                position += min(max((values[p] - knots[k, p]) * inverse[k, p], _ZERO), _ONE)
            position += max((values[p] - knots[KNOTS - 2, p]) * inverse[KNOTS - 2, p], _ZERO)
            score = position * _STEP + _FIRST_SCORE
            z = min(abs(score), np.float32(9))
            # The normal distribution's tail beyond z is t⁻¹⁶ / 2.
            t = _ONE + z * (_D1 + z * (_D2 + z * (_D3 + z * (_D4 + z * (_D5 + z * _D6)))))
            t *= t
            t *= t
            t *= t
            tail = _HALF / (t * t)
            sums[p] += tail if score < 0 else _ONE - tail


@compiled
def _load_run(knots: Any, start: int, run_knots: Any, inverse_gaps: Any) -> None:
    """Copy the knots of the run that begins at pixel `start`, and invert the gaps between them.

    The last run may be short. The rest of `run_knots` then keeps its earlier values.
    """
    count = min(_RUN, knots.shape[2] - start)
    for member in range(len(knots)):
        for k in range(KNOTS):
            source, target = knots[member, k, start : start + count], run_knots[member, k]
            for p in range(count):
                target[p] = source[p]
        for k in range(KNOTS - 1):
            lower, upper = run_knots[member, k], run_knots[member, k + 1]
            inverse = inverse_gaps[member, k]
            for p in range(_RUN):
                inverse[p] = _ONE / max(upper[p] - lower[p], _TINY)


@compiled
def _search(run_knots: Any, inverse_gaps: Any, level: float, score: float, work: Any) -> None:
    """Find the quantiles of a run at one level, and leave them in `work[0]`.

    `score` is the level's normal score, and `work` is scratch memory with the shape (8, pixel).

    The search uses the secant method, and starts from the average of the members' quantiles. The
    answer lies between the lowest and the highest of those, and each step narrows this bracket. A
    step that would leave the bracket is replaced by a bisection. So is every second step after the
    first few, because secants are slow where the members are far apart.

    A pixel that is within the tolerance takes one last, short step. Then it stays where it is,
    however long the search goes on for the other pixels in its run.
    """
    value = work[0]
    low, high = work[1], work[2]  # The ends of the bracket.
    known_slope = work[3]  # The latest estimate of the change in value per change in probability.
    sums = work[4]
    previous_value, previous_miss = work[5], work[6]
    slope_limit = work[7]  # It is negative once the pixel has taken its last step.

    members = len(run_knots)
    position = (score - SCORES[0]) / STEP
    k = min(max(int(position), 0), KNOTS - 2)
    along = np.float32(position - k)
    weight = np.float32(1 / members)
    # The first step needs a slope. It is estimated from each member's own dq/dF, which is
    # proportional to the gap between the member's knots.
    scale = np.float32(math.sqrt(math.tau) * math.exp(score * score / 2) / (STEP * members**2))
    value[:] = 0
    known_slope[:] = 0
    low[:], high[:] = np.inf, -np.inf
    for member in range(members):
        lower, upper = run_knots[member, k], run_knots[member, k + 1]
        for p in range(_RUN):
            quantile = lower[p] + along * (upper[p] - lower[p])
            value[p] += quantile * weight
            known_slope[p] += (upper[p] - lower[p]) * scale
            low[p], high[p] = min(low[p], quantile), max(high[p], quantile)
    for p in range(_RUN):
        slope_limit[p] = _MOST_SLOPE_RATIO * known_slope[p]

    wanted_sum = np.float32(level * members)
    tolerance = np.float32(_TOLERANCE * members * min(level, 1 - level))
    for step in range(_MOST_STEPS):
        _sum_probabilities(run_knots, inverse_gaps, value, sums)
        far_pixels = 0
        must_bisect = step >= _SECANT_STEPS and step % 2 == 1
        for p in range(_RUN):
            x = value[p]
            miss = sums[p] - wanted_sum
            secant = (x - previous_value[p]) / (miss - previous_miss[p])
            slope = secant if (step > 0) & (secant > 0) & (secant < np.inf) else known_slope[p]
            left, right = (x, high[p]) if miss < 0 else (low[p], x)
            guess = x - miss * slope
            middle = left + _HALF * (right - left)
            is_searching = slope_limit[p] >= 0
            is_far = is_searching & (abs(miss) > tolerance) & (left < middle) & (middle < right)
            is_inside = (guess >= left) & (guess <= right)
            after_step = middle if must_bisect | (not is_inside) else guess
            after_last_step = min(max(x - miss * min(slope, slope_limit[p]), left), right)
            final = after_last_step if is_searching else x
            value[p] = after_step if is_far else final
            slope_limit[p] = slope_limit[p] if is_far else -_ONE
            low[p], high[p] = left, right
            previous_value[p], previous_miss[p] = x, miss
            known_slope[p] = slope
            far_pixels += is_far
        if not far_pixels:
            break


@compiled
def mixture_quantiles(knots: Any, levels: Any, scores: Any) -> Any:
    """Return the quantiles of the members' mixture, with the shape (level, pixel).

    `knots` has the shape (member, knot, pixel), and `scores` holds the levels' normal scores.
    """
    members, _, pixels = knots.shape
    quantiles = np.empty((len(levels), pixels), np.float32)
    run_knots = np.zeros((members, KNOTS, _RUN), np.float32)
    inverse_gaps = np.zeros_like(run_knots)
    work = np.zeros((8, _RUN), np.float32)
    for start in range(0, pixels, _RUN):
        _load_run(knots, start, run_knots, inverse_gaps)
        for index in range(len(levels)):
            _search(run_knots, inverse_gaps, levels[index], scores[index], work)
            for p in range(min(_RUN, pixels - start)):
                quantiles[index, start + p] = work[0, p]
    return quantiles
