"""The scores of a class map, gathered from any number of batches. docs/classes.md defines them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....models.format.card import Scores
from ...support.arrays import Floats, Integers

_BINS = 10
"""The probability of the mapped class is counted in this many bins of equal width."""


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


class ClassScorer:
    """Counts how a map's classes and probabilities compare with labels."""

    def __init__(self, codes: Sequence[int]) -> None:
        self.codes = list(codes)
        self.confusion = np.zeros((len(codes), len(codes)), np.int64)
        """The number of labels, with a row for each mapped class and a column for each true one."""
        self._squared_errors = 0.0
        self._bins = np.zeros((3, _BINS))
        """For each bin: its labels, the sum of their probabilities, and how many were right."""

    def add(self, truth: Integers, mapped: Integers, probabilities: Floats | None) -> Floats | None:
        """Add labels and mapped classes as indexes of `codes`, with probabilities of (class, label).

        Return each label's Brier score, if there are probabilities.
        """
        count = len(self.codes)
        self.confusion += np.bincount(mapped * count + truth, minlength=count**2).reshape(count, -1)
        if probabilities is None:
            return None
        labels = np.arange(len(truth))
        briers: Floats = np.square(probabilities).sum(axis=0, dtype=float)
        briers += 1 - 2.0 * probabilities[truth, labels]
        self._squared_errors += float(briers.sum())
        confidence = probabilities[mapped, labels]
        bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
        self._bins += [np.bincount(bins, own, _BINS) for own in (None, confidence, mapped == truth)]
        return briers

    def absorb(self, other: ClassScorer) -> None:
        """Add all that another scorer has gathered, also for classes that this one lacks."""
        codes = sorted({*self.codes, *other.codes})
        confusion = np.zeros((len(codes), len(codes)), np.int64)
        for scorer in self, other:
            places = np.searchsorted(codes, scorer.codes)
            confusion[np.ix_(places, places)] += scorer.confusion
        self.codes, self.confusion = codes, confusion
        self._squared_errors += other._squared_errors
        self._bins += other._bins

    def reliability(self, least_labels: int = 10) -> tuple[Floats, Floats]:
        """Return each bin's mean probability of the mapped class, and how often that was right."""
        counts, probabilities, right = self._bins[:, self._bins[0] >= least_labels]
        return probabilities / counts, right / counts

    def by_class(self) -> list[Scores]:
        """Return the scores of each class. One that is neither mapped nor labelled has no F1."""
        right, mapped, true = (
            self.confusion.diagonal(),
            self.confusion.sum(1),
            self.confusion.sum(0),
        )
        return [
            {
                "count": int(labels),
                "users_accuracy": _share(hits, pixels),
                "producers_accuracy": _share(hits, labels),
                "f1": _share(2 * hits, pixels + labels),
            }
            for hits, pixels, labels in zip(right, mapped, true, strict=True)
        ]

    def summary(self) -> Scores:
        """Return the scores of the whole map. Those of probabilities are None without any."""
        count, with_probabilities = self.confusion.sum(), self._bins[0].sum()
        f1s: list[Any] = [own["f1"] for own in self.by_class() if own["f1"] is not None]
        return {
            "count": int(count),
            "accuracy": _share(self.confusion.trace(), count),
            "commonest_share": _share(self.confusion.sum(0).max(initial=0), count),
            "f1": _share(sum(f1s), len(f1s)),
            "brier": _share(self._squared_errors, with_probabilities),
            "confidence": _share(self._bins[1].sum(), with_probabilities),
            "calibration_gap": _share(
                np.abs(self._bins[1] - self._bins[2]).sum(), with_probabilities
            ),
        }
