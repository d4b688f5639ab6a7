"""Fit the spatial correlation of standardised errors (Wadoux and Heuvelink 2023).

The errors of pairs of samples are multiplied, and the products are averaged in bins of distance.
The errors are not centred, so a bias counts as correlation. A constant and several exponentials
with fixed ranges are then fitted to the averages by non-negative least squares. That gives a share
of the variance to the ranges that the data needs, and none to the others.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree

from ....models.format.card import Correlation
from ...support.arrays import Floats, Integers
from .function import correlation_at

_MOST_ERROR = 6
"""Errors are clipped at this many standard deviations."""

_LARGE_SD_LEVEL = 0.9
"""A standard deviation above this quantile gives its sample no more weight."""

_DRAWS_PER_SAMPLE = 200
_MOST_DRAWS = 400_000

_UNIFORM_PAIRS = 50_000
"""The mean correlation between all samples is estimated from this many pairs."""

_LEAST_PAIRS = 20
"""A bin of distance with fewer pairs is left out of the fit."""

_PAIRS_FOR_FULL_WEIGHT = 2000
"""A bin's weight in the fit grows with its number of pairs, up to this number."""

_LEAST_SHARE = 1e-4
"""An exponential is kept only if its share of the variance is larger than this."""


class Pairs:
    """Pairs of samples in the same scene, about evenly spread over the logarithm of distance."""

    def __init__(self, places: Floats, scenes: Integers, pixel: float) -> None:
        """Draw the pairs.

        `places` holds each sample's x and y, and `scenes` holds the number of its scene. `pixel`
        is the side of a pixel, in the same unit as the places.
        """
        self._pixel = pixel
        generator = np.random.default_rng(0)
        count = len(places)
        extent = max(float(np.ptp(places, axis=0).max()), 2 * pixel)
        # The scenes are moved far apart, so that one tree can search all of them.
        moved = places + np.c_[scenes * 4.0 * extent, np.zeros(len(scenes))]

        # From a random sample, go a random distance in a random direction, and take a sample there.
        first = generator.integers(count, size=min(_MOST_DRAWS, _DRAWS_PER_SAMPLE * count))
        lengths = np.exp(generator.uniform(np.log(pixel), np.log(extent), len(first)))
        angles = generator.uniform(0, 2 * np.pi, len(first))
        destinations = moved[first] + lengths[:, None] * np.c_[np.cos(angles), np.sin(angles)]
        second = KDTree(moved).query(destinations, eps=0.5)[1]

        distinct_pairs = np.unique(np.minimum(first, second) * count + np.maximum(first, second))
        first, second = np.divmod(distinct_pairs, count)
        distances = np.hypot(*(places[first] - places[second]).T)
        kept = (distances > 0) & (scenes[first] == scenes[second])
        self._first, self._second, self._distances = first[kept], second[kept], distances[kept]

        first, second = generator.integers(count, size=(2, _UNIFORM_PAIRS))
        self._uniform_distances = np.hypot(*(moved[first] - moved[second]).T)

    def fit(self, errors: Floats, sds: Floats, member_errors: Floats | None = None) -> Correlation:
        """Return the correlation function of the samples' errors, which have these `sds`.

        A pair counts by the product of its standard deviations, as it does in a polygon's sum.
        `member_errors` is the part of each error that only one member makes. If it is given, its
        covariance is subtracted. But members that disagree show how wrong they may all be, so no
        less than that covariance is left.
        """
        # There are two bins for each doubling of the distance.
        in_pixels = np.maximum(self._distances / self._pixel, 1)
        bins = np.floor(2 * np.log2(in_pixels) + 0.25).astype(int)
        counts = np.bincount(bins)
        used = counts >= _LEAST_PAIRS
        if not used.any():
            # Nothing shows that the errors average out, so they count as fully correlated.
            return Correlation(1.0, [])
        distances = np.bincount(bins, self._distances)[used] / counts[used]
        sizes = np.minimum(sds, np.quantile(sds, _LARGE_SD_LEVEL))
        weights = sizes[self._first] * sizes[self._second]

        def by_bin(values: Floats) -> Floats:
            clipped = (values / sds).clip(-_MOST_ERROR, _MOST_ERROR)
            products = clipped[self._first] * clipped[self._second]
            return np.bincount(bins, weights * products)[used] / np.bincount(bins, weights)[used]

        covariances = by_bin(errors)
        if member_errors is not None:
            of_member = by_bin(member_errors)
            covariances = np.maximum(covariances - of_member, of_member)
        # Few pairs can miss a weak correlation, which is enough to decide a polygon's error.
        # So about half a standard error is added.
        covariances += np.sqrt((1 / counts[used] - 1 / _PAIRS_FOR_FULL_WEIGHT).clip(0)) / 2
        constant, parts = self._fit_shares(distances, covariances, counts[used])

        # The map's overall bias is known no better than the mean of these labels' errors.
        mean_correlation = correlation_at(Correlation(0.0, parts), self._uniform_distances).mean()
        constant = max(constant, float(mean_correlation))
        nugget = 1 - constant - sum(share for share, _ in parts)
        if nugget < 0:
            parts = [
                (share * (1 - constant) / (1 - constant - nugget), reach) for share, reach in parts
            ]
        elif distances[0] > 3 * self._pixel:
            # No pairs are near enough to show that this share is uncorrelated, so it gets a range.
            parts.insert(0, (nugget, float(distances[0]) / 3))
        rounded = [(round(share, 6), float(f"{reach:.6g}")) for share, reach in parts]
        return Correlation(round(constant, 6), rounded)

    def _fit_shares(
        self, distances: Floats, covariances: Floats, counts: Integers
    ) -> tuple[float, list[tuple[float, float]]]:
        """Return the constant, and the share and range of each exponential that the bins need.

        The arguments hold each bin's mean distance, its mean product and its number of pairs.
        """
        doublings = np.arange(-1, max(0, np.log2(distances[-1] / self._pixel) - 1))
        ranges = self._pixel * 2.0**doublings
        ranges = ranges[ranges >= min(distances[0] / 2, ranges[-1])]
        design = np.c_[np.exp(-distances[:, None] / ranges), np.ones(len(distances))]
        # A polygon has many more distant pairs than near ones, so a misfit there costs more.
        weights = np.sqrt(
            np.minimum(counts, _PAIRS_FOR_FULL_WEIGHT) * np.sqrt(distances / self._pixel)
        )
        shares = nnls(design * weights[:, None], covariances * weights)[0]
        shares /= max(1.0, shares.sum())
        parts = [
            (float(share), float(reach))
            for share, reach in zip(shares[:-1], ranges, strict=True)
            if share > _LEAST_SHARE
        ]
        return float(shares[-1]), parts
