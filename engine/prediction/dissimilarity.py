"""The applicability layer, which `training/applicability.py` defines."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...models.format.card import Applicability
from ..support.arrays import Floats
from ..support.compiling import compiled

_RUN = 256
"""So many pixels' bands stay in the fastest cache."""


@compiled
def _nearest(pixels: Any, centre: Any, scale: Any, samples: Any, found: Any) -> None:
    """By |x − s|² = |x|² + |s|² − 2 x·s, four bands at a time; `samples` are padded to that."""
    own, work = np.zeros((samples.shape[1], _RUN), np.float32), np.empty((3, _RUN), np.float32)
    least, sums, squares = work[0], work[1], work[2]
    sizes, weights = (samples * samples).sum(axis=1), np.float32(-2) * samples
    for start in range(0, len(found), _RUN):
        count = min(_RUN, len(found) - start)
        least[:], squares[:] = np.inf, 0
        for band in range(len(pixels)):
            source, target = pixels[band, start : start + count], own[band]
            for p in range(count):
                value = (source[p] - centre[band]) / scale[band]
                target[p] = np.float32(0) if math.isnan(value) else value
                squares[p] += target[p] * target[p]
        for index in range(len(samples)):
            sums[:] = sizes[index]
            for band in range(0, len(own), 4):
                a, b = weights[index, band], weights[index, band + 1]
                c, d = weights[index, band + 2], weights[index, band + 3]
                w, x, y, z = own[band], own[band + 1], own[band + 2], own[band + 3]
                for p in range(_RUN):
                    sums[p] += a * w[p] + b * x[p] + c * y[p] + d * z[p]
            for p in range(_RUN):
                least[p] = min(least[p], sums[p])
        for p in range(count):
            found[start + p] = math.sqrt(max(least[p] + squares[p], 0))


def dissimilarity(known: Applicability, values: Floats) -> Floats:
    """For an array of (band, row, column)."""
    found = np.empty(values.shape[1:], np.float32)
    centre, scale = np.array([known.centre, known.scale], np.float32)
    samples = np.pad(np.array(known.samples, np.float32), ((0, 0), (0, -len(values) % 4)))
    pixels = np.ascontiguousarray(values).reshape(len(values), -1)
    _nearest(pixels, centre, scale, samples, found.ravel())
    return found / known.threshold
