"""Compute the applicability layer: how unlike the training data each pixel's predictors are.

`training/applicability.py` defines the measure.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...models.format.card import Applicability
from ..support.arrays import Floats
from ..support.compiling import compiled

_PIXELS_AT_ONCE = 256
"""Pixels are processed this many at a time, so that their bands stay in the fastest cache."""


@compiled
def _nearest_distances(pixels: Any, centre: Any, scale: Any, samples: Any, distances: Any) -> None:
    """Write each pixel's distance to the nearest of the `samples` into `distances`.

    The pixels are standardised first, and a missing band counts as average. The distance comes from
    |x − s|² = |x|² + |s|² − 2 x·s. The product is summed four bands at a time, so the samples must
    be padded to a multiple of four bands.
    """
    standardised = np.zeros((samples.shape[1], _PIXELS_AT_ONCE), np.float32)
    work = np.empty((3, _PIXELS_AT_ONCE), np.float32)
    least, sums, pixel_squares = work[0], work[1], work[2]
    sample_squares = (samples * samples).sum(axis=1)
    weights = np.float32(-2) * samples
    for start in range(0, len(distances), _PIXELS_AT_ONCE):
        count = min(_PIXELS_AT_ONCE, len(distances) - start)
        least[:], pixel_squares[:] = np.inf, 0
        for band in range(len(pixels)):
            source = pixels[band, start : start + count]
            target = standardised[band]
            for p in range(count):
                value = (source[p] - centre[band]) / scale[band]
                target[p] = np.float32(0) if math.isnan(value) else value
                pixel_squares[p] += target[p] * target[p]
        for index in range(len(samples)):
            sums[:] = sample_squares[index]
            for band in range(0, len(standardised), 4):
                a, b = weights[index, band], weights[index, band + 1]
                c, d = weights[index, band + 2], weights[index, band + 3]
                w, x, y, z = (
                    standardised[band],
                    standardised[band + 1],
                    standardised[band + 2],
                    standardised[band + 3],
                )
                for p in range(_PIXELS_AT_ONCE):
                    sums[p] += a * w[p] + b * x[p] + c * y[p] + d * z[p]
            for p in range(_PIXELS_AT_ONCE):
                least[p] = min(least[p], sums[p])
        for p in range(count):
            distances[start + p] = math.sqrt(max(least[p] + pixel_squares[p], 0))


def dissimilarity(applicability: Applicability, values: Floats) -> Floats:
    """Return the dissimilarity of each pixel of `values`, which are (band, row, column)."""
    distances = np.empty(values.shape[1:], np.float32)
    centre, scale = np.array([applicability.centre, applicability.scale], np.float32)
    samples = np.pad(np.array(applicability.samples, np.float32), ((0, 0), (0, -len(values) % 4)))
    pixels = np.ascontiguousarray(values).reshape(len(values), -1)
    _nearest_distances(pixels, centre, scale, samples, distances.ravel())
    return distances / applicability.threshold
