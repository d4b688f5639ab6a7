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
"""This many samples stand in for the training data."""

_LEAST_THRESHOLD = 0.01
"""Distances are divided by the threshold, so it must not be 0."""


def _standardise(pixels: Floats, centre: list[float], scale: list[float]) -> Floats:
    """Standardise an array of (band, pixel). A missing value counts as the band's mean."""
    centres, scales = np.array([centre, scale], np.float32)[..., None]
    values: Floats = (pixels - centres) / scales
    np.copyto(values, 0, where=np.isnan(values))
    return values


def _spanning_samples(pixels: Floats, generator: np.random.Generator) -> Floats:
    """Choose pixels that lie far apart in predictor space, and return them as (sample, band).

    This is how k-means++ starts: a pixel is drawn with a probability in proportion to its squared
    distance from the nearest one that is chosen already. `pixels` is (band, pixel).
    """
    chosen = [pixels[:, generator.integers(pixels.shape[1])]]
    squared_distances = np.full(pixels.shape[1], np.inf)
    while len(chosen) < _SAMPLES:
        to_latest = np.square(pixels - chosen[-1][:, None]).sum(axis=0)
        squared_distances = np.minimum(squared_distances, to_latest)
        if not squared_distances.any():
            break
        probabilities = squared_distances / squared_distances.sum()
        chosen.append(pixels[:, generator.choice(len(probabilities), p=probabilities)])
    return np.array(chosen)


def fit(pixels: Floats, folds: Integers, centre: list[float], scale: list[float]) -> Applicability:
    """Return the samples and the distance threshold that define the area of applicability.

    `pixels` holds the predictors at labels, as (band, pixel), and `folds` holds each pixel's fold.
    The threshold comes from each pixel's distance to the samples of the other folds.
    """
    generator = np.random.default_rng(0)
    values = _standardise(pixels, centre, scale)
    distances = []
    for fold in np.unique(folds):
        of_other_folds = _spanning_samples(values[:, folds != fold], generator)
        distances.append(cdist(of_other_folds, values.T[folds == fold]).min(0))
    lower_quartile, upper_quartile = np.percentile(np.concatenate(distances), (25, 75)).tolist()
    whisker = upper_quartile + 1.5 * (upper_quartile - lower_quartile)
    samples = _spanning_samples(values, generator).astype(float).round(4).tolist()
    return Applicability(centre, scale, samples, max(whisker, _LEAST_THRESHOLD))
