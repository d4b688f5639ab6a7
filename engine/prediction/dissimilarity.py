"""Compute how unlike the training data each pixel's predictors are.

`training/applicability.py` defines the measure.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...models.format.card import Applicability
from ..support.arrays import Floats
from ..support.compiling import compiled

_PIXELS_AT_ONCE = 256
"""Pixels are processed this many at a time, so that their bands stay in the fastest cache."""

_SAMPLES_AT_ONCE = 4
_FIRST_SAMPLES = 5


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


class _Area:
    """One area of applicability, in the arrays that the compiled search takes."""

    def __init__(self, area: Applicability, bands: list[int]) -> None:
        self._area = area
        self._bands = bands
        self._threshold = area.threshold
        self._scaling = np.array([area.centre, area.scale], np.float32)
        self._samples = np.pad(np.array(area.samples, np.float32), ((0, 0), (0, -len(bands) % 4)))
        self.ramp = area.unlike_ramp

    def _search(self, pixels: Floats, samples: Floats, near: float) -> Floats:
        distances = np.empty(pixels.shape[1], np.float32)
        _nearest_distances(pixels, *self._scaling, samples, float(near), distances)
        return distances

    def dissimilarity(self, values: Floats, exact_from: float) -> Floats:
        """Return each pixel's dissimilarity. One under `exact_from` may be overstated up to that."""
        own = values if self._bands == list(range(len(values))) else values[self._bands]
        pixels = np.ascontiguousarray(own).reshape(len(own), -1)
        near = exact_from * self._threshold
        # Most pixels are near one of the first samples, which stand for the commonest ground.
        first_count = _FIRST_SAMPLES if near else len(self._samples)
        distances = self._search(pixels, self._samples[:first_count], near)
        if first_count < len(self._samples):
            far = np.flatnonzero(distances >= near)
            further = self._search(pixels.take(far, axis=1), self._samples[first_count:], near)
            distances[far] = np.minimum(distances[far], further)
        distances /= self._threshold
        for band, codes in self._area.categories.items():
            is_new = ~np.isin(pixels[band], np.array(codes, np.float32)) & ~np.isnan(pixels[band])
            distances[is_new] = np.maximum(distances[is_new], self._area.of_new_category)
        return distances.reshape(values.shape[1:])


class TrainingAreas:
    """Compares pixels with some areas of applicability. Pixels are arrays of (band, …)."""

    def __init__(self, areas: Sequence[tuple[Applicability, list[int]]]) -> None:
        """Each area comes with the channels of its bands."""
        self._areas = [_Area(*area) for area in areas]

    def compare(self, values: Floats, is_exact: bool) -> tuple[Floats, Floats]:
        """Return the dissimilarity from the area that each pixel is most like, and the unlikeness.

        The unlikeness is 0 on ground like the labels, and rises to 1 on ground unlike any label.
        Unless `is_exact`, the dissimilarity is overstated where the unlikeness is 0.
        """
        dissimilarities, shares = [], []
        for area in self._areas:
            own = area.dissimilarity(values, 0 if is_exact or not area.ramp else area.ramp[0])
            dissimilarities.append(own)
            if area.ramp:
                shares.append(((own - area.ramp[0]) / (area.ramp[1] - area.ramp[0])).clip(0, 1))
        return reduce(np.minimum, dissimilarities), reduce(np.minimum, shares or [0 * own])


def in_cells(values: Floats, cell: int) -> Floats:
    """Return the mean of the cell around each pixel, as (1, row, column)."""
    if cell > 1:
        from scipy.ndimage import uniform_filter

        values = uniform_filter(values, cell).clip(0)
    return values[None]
