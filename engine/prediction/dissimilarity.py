"""Compute how unlike the training data each pixel's predictors are.

`training/applicability.py` defines the measure.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...models.format.card import Applicability
from ..support.arrays import Floats
from ..support.compiling import compiled

_PIXELS_AT_ONCE = 256
"""Pixels are processed this many at a time, so that their bands stay in the fastest cache."""

_SAMPLES_AT_ONCE = 4

Areas = Sequence[tuple[Applicability, list[int]]]
"""Some areas of applicability, each with the channels of its bands."""


@compiled
def _nearest_distances(
    pixels: Any, centre: Any, scale: Any, samples: Any, near: float, distances: Any
) -> None:
    """Write each pixel's distance to the nearest of the `samples` into `distances`.

    The pixels are standardised first, and a missing band counts as average. The distance comes from
    |x − s|² = |x|² + |s|² − 2 x·s. The product is summed four bands at a time, so the samples must
    be padded to a multiple of four bands. A distance under `near` may be overstated, up to `near`.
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
            if index % _SAMPLES_AT_ONCE == 0:
                further = 0
                for p in range(count):
                    further += least[p] + pixel_squares[p] >= near * near
                if not further:
                    break
        for p in range(count):
            distances[start + p] = math.sqrt(max(least[p] + pixel_squares[p], 0))


def dissimilarity(applicability: Applicability, values: Floats, exact_from: float = 0) -> Floats:
    """Return the dissimilarity of each pixel of `values`, which are (band, row, column)."""
    distances = np.empty(values.shape[1:], np.float32)
    centre, scale = np.array([applicability.centre, applicability.scale], np.float32)
    samples = np.pad(np.array(applicability.samples, np.float32), ((0, 0), (0, -len(values) % 4)))
    pixels = np.ascontiguousarray(values).reshape(len(values), -1)
    near = float(exact_from * applicability.threshold)
    _nearest_distances(pixels, centre, scale, samples, near, distances.ravel())
    return distances / applicability.threshold


def least(areas: Areas, values: Floats) -> Floats:
    """Return each pixel's dissimilarity from the area that it is most like."""
    result: Floats = np.minimum.reduce(
        [dissimilarity(area, values[bands]) for area, bands in areas]
    )
    return result


def unlikeness(areas: Areas, values: Floats) -> Floats:
    """Return 0 on ground like the labels, rising to 1 on ground unlike any label."""
    result = np.ones(values.shape[1:], np.float32)
    for area, bands in areas:
        if ramp := area.unlike_ramp:
            own = values if bands == list(range(len(values))) else values[bands]
            shares = (dissimilarity(area, own, ramp[0]) - ramp[0]) / (ramp[1] - ramp[0])
            np.minimum(result, shares.clip(0), out=result)
    return result


def in_cells(values: Floats, cell: int) -> Floats:
    """Return the mean of the cell around each pixel, as (1, row, column)."""
    if cell > 1:
        from scipy.ndimage import uniform_filter

        values = uniform_filter(values, cell).clip(0)
    return values[None]
