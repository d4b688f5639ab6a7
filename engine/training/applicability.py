"""The area of applicability (Meyer and Pebesma 2021): where predictors are like those in training.

A pixel's dissimilarity is its distance to the training data in predictor space, where each band is
standardised and weighted by its importance. It is divided by the upper whisker (Q3 + 1.5 IQR) of
that distance for held-out labels. Above 1, the pixel is outside.

The centres of some groups of labels stand in for the training data. The predictors at one label
are never stored, because anyone who has the scene could find a confidential plot from them.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from ...models.format.card import LEAST_UNLIKE, Applicability
from ...models.scaling import Scaling
from ..support.arrays import Floats, Integers

_MOST_CENTRES = 96

_LEAST_UNITS = 5
"""Each centre is the mean of at least this many label units."""

_LEAST_WEIGHT = 0.2
"""A band that does not matter among the labels still shows that some ground is unlike them."""

_FAMILIAR_SHARE = 0.995
"""Ground is unlike any label if it is further from the centres than this share of the labels, and
its dissimilarity is at least `LEAST_UNLIKE`."""

_LEAST_THRESHOLD = 0.01
"""Distances are divided by the threshold, so it must not be 0."""


_NO_DISTANCE = 1e20
"""This scale keeps a band of categories out of the distances. Its codes are checked one by one."""


def _spanning_pixels(pixels: Floats, count: int, generator: np.random.Generator) -> Floats:
    """Choose up to `count` of the pixels that lie far apart in predictor space.

    This is how k-means++ starts: a pixel is drawn with a probability in proportion to its squared
    distance from the nearest one that is chosen already. So rare kinds of ground get their own.
    """
    chosen = [pixels[generator.integers(len(pixels))]]
    squared_distances = np.full(len(pixels), np.inf)
    while len(chosen) < count:
        to_latest = cdist(chosen[-1][None], pixels, "sqeuclidean")[0]
        squared_distances = np.minimum(squared_distances, to_latest)
        if not squared_distances.any():
            break
        probabilities = squared_distances / squared_distances.sum()
        chosen.append(pixels[generator.choice(len(probabilities), p=probabilities)])
    return np.array(chosen)


def _centres(pixels: Floats, units: Integers, generator: np.random.Generator) -> Floats:
    """Return the means of groups of similar pixels as (centre, band), the largest group first."""
    units = np.unique(units, return_inverse=True)[1]
    count = int(np.clip((units.max() + 1) // _LEAST_UNITS, 1, _MOST_CENTRES))
    distances = cdist(pixels, _spanning_pixels(pixels, count, generator))
    groups = distances.argmin(axis=1)
    while True:
        _, group_of_pair = np.divmod(np.unique(units * count + groups), count)
        kept, sizes = np.unique(group_of_pair, return_counts=True)
        if sizes.min() >= _LEAST_UNITS or len(kept) == 1:
            break
        # The smallest group is dissolved, and its pixels join the nearest others.
        smallest = kept[sizes.argmin()]
        distances[:, smallest] = np.inf
        groups[groups == smallest] = distances[groups == smallest].argmin(axis=1)
    return np.array([pixels[groups == group].mean(axis=0) for group in kept[np.argsort(-sizes)]])


def fit(
    pixels: Floats, folds: Integers, units: Integers, scaling: Scaling, importance: Floats
) -> Applicability:
    """Return the centres and the distances that define the area of applicability.

    `pixels` holds the predictors at labels, as (pixel, band), with each pixel's fold and unit. The
    distances come from each pixel's distance to the centres of the other folds. A missing value
    counts as the band's mean.
    """
    generator = np.random.default_rng(0)
    weights = np.ones(len(importance))
    if importance.max() > 0:
        weights = np.sqrt(importance.clip(0) / importance.max()).clip(_LEAST_WEIGHT)
    scale = np.array(scaling.scale) / weights
    scale[list(scaling.categories)] = _NO_DISTANCE
    values = np.nan_to_num((pixels - np.array(scaling.centre)) / scale)
    by_fold = []
    for fold in np.unique(folds):
        of_other_folds = _centres(values[folds != fold], units[folds != fold], generator)
        by_fold.append(cdist(of_other_folds, values[folds == fold]).min(0))
    lower, upper = np.percentile(np.concatenate(by_fold), (25, 75)).tolist()
    threshold = max(upper + 1.5 * (upper - lower), _LEAST_THRESHOLD)
    centres = _centres(values, units, generator).round(4)
    familiar = float(np.quantile(cdist(centres, values).min(0), _FAMILIAR_SHARE))
    unlike_from = max(LEAST_UNLIKE, familiar / threshold)
    return Applicability(
        [*scaling.centre],
        scale.tolist(),
        centres.tolist(),
        threshold,
        unlike_from,
        {band: list(codes) for band, codes in scaling.categories.items()},
    )
