"""Fit the correlation of standardised errors (Wadoux and Heuvelink 2023).

Products of errors are averaged by distance, without centring them, so a bias counts. The fit is
a constant and exponentials with non-negative shares; the ranges that the data needs get a share.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree

from ....models.format.card import Correlation
from ...support.arrays import Floats, Integers
from .function import at

CLIP = 6
_DRAWS = 400_000
_LEAST_PAIRS = 20


class Pairs:
    """Pairs of samples in the same scene, about evenly spread over the logarithm of distance."""

    def __init__(self, places: Floats, scenes: Integers, pixel: float) -> None:
        """`places` is (sample, x and y), in the same unit as a `pixel`'s side."""
        generator, self._pixel = np.random.default_rng(0), pixel
        extent = max(float(np.ptp(places, axis=0).max()), 2 * pixel)
        apart = places + np.c_[scenes * 4.0 * extent, np.zeros(len(scenes))]
        first = generator.integers(len(places), size=min(_DRAWS, 200 * len(places)))
        lengths = np.exp(generator.uniform(np.log(pixel), np.log(extent), len(first)))
        angles = generator.uniform(0, 2 * np.pi, len(first))
        aims = apart[first] + lengths[:, None] * np.c_[np.cos(angles), np.sin(angles)]
        second = KDTree(apart).query(aims, eps=0.5)[1]
        keys = np.unique(np.minimum(first, second) * len(places) + np.maximum(first, second))
        first, second = np.divmod(keys, len(places))
        distances = np.hypot(*(places[first] - places[second]).T)
        kept = (distances > 0) & (scenes[first] == scenes[second])
        self._first, self._second, self._distances = first[kept], second[kept], distances[kept]
        first, second = generator.integers(len(places), size=(2, 50_000))
        self._anywhere = np.hypot(*(apart[first] - apart[second]).T)

    def _products(self, values: Floats) -> Floats:
        products: Floats = values[self._first] * values[self._second]
        return products

    def fit(self, errors: Floats, own: Floats | None = None) -> Correlation:
        """`own` is the part of each error that is one member's alone, and that is left out."""
        products = self._products(errors.clip(-CLIP, CLIP))
        if own is not None:
            products -= self._products(own.clip(-CLIP, CLIP))
        bins = np.floor(2 * np.log2(np.maximum(self._distances / self._pixel, 1)) + 0.25).astype(
            int
        )
        counts = np.bincount(bins)
        used = counts >= _LEAST_PAIRS
        if not used.any():  # nothing shows that errors average out, so they are taken not to
            return Correlation(1.0, [])
        distance, covariance = (
            np.bincount(bins, values)[used] / counts[used] for values in (self._distances, products)
        )
        ranges = self._pixel * 2.0 ** np.arange(-1, max(0, np.log2(distance[-1] / self._pixel) - 1))
        ranges = ranges[ranges >= min(distance[0] / 2, ranges[-1])]
        design = np.c_[np.exp(-distance[:, None] / ranges), np.ones(len(distance))]
        # Far pairs far outnumber near ones in a polygon, so a small error in them costs more.
        weights = np.sqrt(np.minimum(counts[used], 2000) * np.sqrt(distance / self._pixel))
        shares = nnls(design * weights[:, None], covariance * weights)[0]
        shares /= max(1.0, shares.sum())
        parts = [(float(s), float(r)) for s, r in zip(shares[:-1], ranges, strict=True) if s > 1e-4]
        # The map's overall bias is known no better than the mean of these labels' errors.
        constant = max(float(shares[-1]), float(at(Correlation(0.0, parts), self._anywhere).mean()))
        rest = 1 - constant - sum(share for share, _ in parts)
        if rest < 0:
            parts = [
                (share * (1 - constant) / (1 - constant - rest), reach) for share, reach in parts
            ]
        elif distance[0] > 3 * self._pixel:  # what no pair was near enough to see is no nugget
            parts.insert(0, (rest, float(distance[0]) / 3))
        return Correlation(round(constant, 6), [(round(s, 6), float(f"{r:.6g}")) for s, r in parts])
