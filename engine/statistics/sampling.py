"""Where a sample's points go: strata and their sizes for validation, and unsure ground for training."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from itertools import product

import numpy as np
from scipy.cluster.vq import kmeans2

from ..support.arrays import Floats, Integers

_ENOUGH_IN_A_STRATUM = 50
"""This many points give a rare class's accuracy to about ± 0.13 (Olofsson et al. 2014)."""

_POINTS_PER_STRATUM, _MOST_STRATA = 15, 6
_HISTOGRAM_BINS = 200

_UNSURE_SHARE = 0.4
"""Points to train on lie in this share of the ground that is most uncertain."""

_WILD_SHARE = 0.01
"""The very most uncertain ground is left out, since it is often a cloud or a fault of the image."""


def allocate(areas: Floats, available: Integers, count: int) -> Integers:
    """Return how many points each stratum gets: in proportion to its area, but enough for rare ones.

    No stratum gets more than the pixels that are `available` in it.
    """
    least = max(2, min(_ENOUGH_IN_A_STRATUM, count // (2 * len(areas))))
    counts = np.minimum(least, available)
    for _ in range(min(count, int(available.sum())) - int(counts.sum())):
        counts[np.where(counts < available, areas / (counts + 0.5), -1).argmax()] += 1
    return counts


def strata_breaks(values: Floats, count: int) -> Floats:
    """Return the values that part a map of numbers into strata, for a sample of `count` points.

    They lie at equal steps of the cumulated root of the frequency (Dalenius and Hodges 1959). That
    gives rare extremes, such as fellings, strata of their own, and each stratum should then get
    about equally many points.
    """
    strata = int(np.clip(count // _POINTS_PER_STRATUM, 1, _MOST_STRATA))
    low, high = np.percentile(values, (0.01, 99.99))
    frequencies, edges = np.histogram(values.clip(low, high), _HISTOGRAM_BINS)
    cumulated = np.sqrt(frequencies).cumsum()
    places = np.searchsorted(cumulated, cumulated[-1] * np.arange(1, strata) / strata)
    breaks: Floats = np.unique(edges[places + 1])
    return breaks


class Spacing:
    """Accepts places one by one, unless they lie within a distance of one that it has accepted."""

    def __init__(self, distance: float) -> None:
        self._distance = distance
        self._by_square: dict[tuple[int, int], list[tuple[float, float]]] = defaultdict(list)

    def accepts(self, x: float, y: float) -> bool:
        if not self._distance:
            return True
        column, row = int(x // self._distance), int(y // self._distance)
        for square in product(range(column - 1, column + 2), range(row - 1, row + 2)):
            if any(
                math.dist(other, (x, y)) < self._distance
                for other in self._by_square.get(square, ())
            ):
                return False
        self._by_square[column, row].append((x, y))
        return True


def informative(
    places: Floats, uncertainty: Floats, count: int, spacing: Spacing, seed: int
) -> list[int]:
    """Choose up to `count` of some random places: uncertain ones, spread over the map.

    The uncertain ground is divided into compact parts of about equal area. Each part gives one
    place, the more likely the more uncertain it is.
    """
    generator = np.random.default_rng(seed)
    ranks = np.argsort(-uncertainty, kind="stable")
    first = int(_WILD_SHARE * len(ranks))
    unsure = ranks[first : first + max(count, int(_UNSURE_SHARE * len(ranks)))]
    unsure = unsure if len(unsure) >= count else ranks
    starts = places[generator.choice(unsure, min(count, len(unsure)), replace=False)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        _, parts = kmeans2(places[unsure], starts, minit="matrix")
    weights = np.linspace(2, 1, len(unsure))
    order = np.argsort(generator.exponential(size=len(unsure)) / weights)
    chosen: dict[int, int] = {}
    for index in order.tolist():
        if parts[index] not in chosen and spacing.accepts(*places[unsure[index]]):
            chosen[parts[index]] = int(unsure[index])
    picks = dict.fromkeys(chosen.values())
    for index in [*unsure[order].tolist(), *ranks.tolist()]:  # Some parts may have given none.
        if len(picks) < count and index not in picks and spacing.accepts(*places[index]):
            picks[index] = None
    return list(picks)
