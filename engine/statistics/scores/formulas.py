"""Formulas for the continuous ranked probability score (CRPS) of single forecasts.

The CRPS is the error of a whole distribution, in the units of the observation. Lower is better.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import erf

from ...support.arrays import Floats

CRPS_LEVELS = tuple(round(0.01 + 0.02 * step, 2) for step in range(50))
"""The quantile levels from which a CRPS is calculated: 0.01, 0.03, … 0.99."""


def crps_from_quantiles(quantiles: Floats, levels: Sequence[float], observed: Floats) -> Floats:
    """Return each sample's CRPS, as twice the mean pinball loss (Laio and Tamea 2007).

    `quantiles` has the shape (level, sample). The levels must be evenly spaced.
    """
    total = np.zeros(observed.shape)
    for quantile, level in zip(quantiles, levels, strict=True):
        error = observed - quantile
        total += np.maximum(level * error, (level - 1) * error)
    return total * (2 / len(levels))


def crps_normal(mean: Floats, sd: Floats, observed: Floats) -> Floats:
    """Return each sample's CRPS for a normal distribution.

    It is σ (z (2Φ(z) − 1) + 2φ(z) − 1/√π), with z = (y − μ) / σ (Gneiting et al. 2005).
    """
    error = observed - mean
    with np.errstate(over="ignore"):
        z = error / np.maximum(sd, 1e-30)
        density = np.exp(-z * z / 2) / math.sqrt(math.tau)
    scores: Floats = error * erf(z / math.sqrt(2)) + sd * (2 * density - 1 / math.sqrt(math.pi))
    return scores
