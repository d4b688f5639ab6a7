"""Find the sides of the tiles that a network takes, by running it on tiles of several sides.

A file says only that a side is free. Yet a network may fail unless the side is a multiple of some
number, or it may silently crop the tile to such a multiple, or pad it.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

TRIAL_SIDES = (
    *(64, 128, 256, 512),
    *range(65, 128),
    *sorted({side for step in (14, 16, 50) for side in range(step, 529, step) if side > 128}),
)
"""The sides on which a network is tried until it runs, with the likeliest first.

They hold a multiple of every number up to 128, and the usual sides of vision transformers.
"""

_LONGEST_ODD_STEP = 32
"""Steps up to this length are found even if the sides are no multiples of them, as in 8 n + 1."""

Length = Callable[[int], int]
"""A function that takes a tile's side, and returns a tensor's side, or 0 if the network fails."""


@dataclass(frozen=True)
class Sides:
    """The sides on which a network runs without cropping or padding: base + n × step."""

    base: int
    step: int
    zoom: Fraction
    """How many pixels the tensor grows for each pixel that the tile grows."""


def _next_growth(length: Length, side: int) -> int | None:
    """Return the next side at which the tensor is longer than at `side`, or None."""
    now = length(side)
    if length(side + 1) == now:
        # The network crops or pads, so the tensor's length rises in steps.
        longer = range(side + 1, 2 * side + 1)
        first = bisect_right(longer, now, key=lambda longer_side: length(longer_side) or now + 1)
        candidates = list(longer[first:])
    else:
        divisors = [step for step in range(1, side + 1) if side % step == 0]
        candidates = [side + step for step in (*divisors, *range(1, _LONGEST_ODD_STEP + 1))]
    return next((candidate for candidate in candidates if length(candidate) > now), None)


def find_sides(length: Length, start: int) -> Sides | None:
    """Return the sides that suit a network which runs on the side `start`.

    Return None if the tensor does not grow with the tile. `length` should cache its results.
    """
    first = _next_growth(length, start)
    if first is None:
        return None
    zoom = Fraction(length(start), start)
    if length(first) == first * zoom:
        return Sides(start, first - start, zoom)
    second = _next_growth(length, first)
    if second is None:
        return None
    step = second - first
    zoom = Fraction(length(second) - length(first), step)
    # The tensor has one length from `first` until just before `second`. A network that crops loses
    # nothing at the beginning of that range, and one that pads adds nothing at its end.
    ends = [side for side in (first, second - 1) if length(side)]
    exact = min(ends, key=lambda side: abs(length(side) - side * zoom))
    return Sides(start + (exact - start) % step, step, zoom)
