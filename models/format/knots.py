"""Knots: how a member describes the distribution of a pixel's value.

A member's distribution is that of clip(q(Z), low, high), where Z is standard normal and q rises
linearly from knot to knot and goes on linearly beyond them. The knots are thus quantiles, at the
normal scores `SCORES`. Evenly spaced knots give a normal distribution exactly; uneven ones give
skew and heavy tails, and the clip gives bounds with a mass on them, such as no rain.

Moments and losses are in `networks/heads.py`, which needs torch.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

STEP = 0.7
"""The distance between two neighbouring knots, in normal scores."""

SCORES = STEP * np.arange(-4, 5)
"""The normal score of each knot. These are part of the model format, and must never change."""

KNOTS = len(SCORES)


def interpolation(scores: Floats) -> Floats:
    """Return the matrix of (score, knot) that turns the knots into q at these normal scores."""
    place = (scores - SCORES[0]) / STEP
    left = np.clip(np.floor(place), 0, KNOTS - 2).astype(int)
    matrix = np.zeros((len(scores), KNOTS))
    matrix[np.arange(len(scores)), left] = left + 1 - place
    matrix[np.arange(len(scores)), left + 1] = place - left
    return matrix


def normal_knots(mean: Floats, variance: Floats) -> Floats:
    """Return the knots of normal distributions with these moments, on a new first axis."""
    return mean + np.multiply.outer(SCORES.astype(mean.dtype), np.sqrt(variance))


def widened_knots(knots: NDArray[Any], variance: NDArray[Any]) -> NDArray[Any]:
    """Return knots of (member, knot, pixel), with this much more variance at each pixel.

    This is exact for a normal distribution, and keeps every median.
    """
    medians = knots[:, KNOTS // 2, None]
    scores = SCORES[:, None].astype(knots.dtype)
    offsets = np.sqrt(np.square(knots - medians) + np.square(scores) * variance)
    return np.where(variance > 0, medians + np.sign(scores) * offsets, knots)
