"""Scores of single forecasts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import erf

from ...support.arrays import Floats

CRPS_LEVELS = tuple(round(0.01 + 0.02 * step, 2) for step in range(50))


def crps_from_quantiles(quantiles: Floats, levels: Sequence[float], observed: Floats) -> Floats:
    """Twice the mean pinball loss over evenly spaced levels (Laio and Tamea 2007).

    `quantiles` is (level, sample).
    """
    total = np.zeros(observed.shape)
    for quantile, level in zip(quantiles, levels, strict=True):
        error = observed - quantile
        total += np.maximum(level * error, (level - 1) * error)
    return total * (2 / len(levels))


def crps_normal(mean: Floats, sd: Floats, observed: Floats) -> Floats:
    """σ (z (2Φ(z) − 1) + 2φ(z) − 1/√π), with z = (y − μ) / σ (Gneiting et al. 2005)."""
    error = observed - mean
    with np.errstate(over="ignore"):
        z = error / np.maximum(sd, 1e-30)
        density = np.exp(-z * z / 2) / math.sqrt(math.tau)
    scores: Floats = error * erf(z / math.sqrt(2)) + sd * (2 * density - 1 / math.sqrt(math.pi))
    return scores
