"""The area of applicability (Meyer and Pebesma 2021): where predictors are like those in training.

A pixel's dissimilarity is its distance to the nearest training sample in standardised predictor
space, divided by the upper whisker (Q3 + 1.5 IQR) of that distance for held-out labels. Above 1,
the pixel is outside. A few samples that span the training data stand in for all of it.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from ...models.format.card import Applicability
from ..support.arrays import Floats, Integers

_SAMPLES = 96


def _standardise(pixels: Floats, centre: list[float], scale: list[float]) -> Floats:
    """A missing band counts as average."""
    centres, scales = np.array([centre, scale], np.float32)[..., None]
    values: Floats = (pixels - centres) / scales
    np.copyto(values, 0, where=np.isnan(values))
    return values


def _spanning(pixels: Floats, generator: np.random.Generator) -> Floats:
    """Pixels drawn by their squared distance from those before them, as k-means++ starts."""
    chosen = [pixels[:, generator.integers(pixels.shape[1])]]
    squares = np.full(pixels.shape[1], np.inf)
    while len(chosen) < _SAMPLES:
        squares = np.minimum(squares, np.square(pixels - chosen[-1][:, None]).sum(axis=0))
        if not squares.any():
            break
        chosen.append(pixels[:, generator.choice(len(squares), p=squares / squares.sum())])
    return np.array(chosen)


def fit(pixels: Floats, folds: Integers, centre: list[float], scale: list[float]) -> Applicability:
    """From the labelled (band, pixel), and each pixel's validation fold."""
    generator = np.random.default_rng(0)
    values = _standardise(pixels, centre, scale)
    held_out = np.concatenate(
        [
            cdist(_spanning(values[:, folds != fold], generator), values.T[folds == fold]).min(0)
            for fold in np.unique(folds)
        ]
    )
    lower, upper = np.percentile(held_out, (25, 75)).tolist()
    samples = _spanning(values, generator).astype(float).round(4).tolist()
    return Applicability(centre, scale, samples, max(upper + 1.5 * (upper - lower), 0.01))
