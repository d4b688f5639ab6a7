"""Scores of an event, such as 10 mm/h or more, gathered from any number of batches."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...support.arrays import Floats, Mask

_BINS = 1 << 18
"""The forecast probabilities p are counted in this many bins.

The bins are evenly spaced in asinh(logit(p)), so probabilities near 0 and 1 keep their order too.
"""

_BIN_LIMIT = 7.5
"""The bins cover the values of asinh(logit(p)) from minus this limit to plus this limit."""


@dataclass(frozen=True)
class Undefined:
    """Stands for a score that cannot be calculated."""

    reason: str
    """A clause for the user that can follow "because", such as "the labels are constant"."""


Score = float | str | Undefined


def ratio(numerator: float, denominator: float, reason: str) -> float | Undefined:
    """Return the ratio, or `Undefined` with this reason if the denominator is zero."""
    return float(numerator / denominator) if denominator else Undefined(reason)


def happens(values: Floats, threshold: float) -> Mask:
    """Return where the values reach the threshold. For a threshold of 0, they must exceed it.

    They are compared as float32, so that a label that is stored as 0.1 reaches a threshold of 0.1.
    """
    stored = values.astype(np.float32, copy=False)
    return stored > 0 if threshold == 0 else stored >= np.float32(threshold)


class Event:
    """Scores the forecast probabilities that a value reaches one threshold."""

    def __init__(self, threshold: float, source: str) -> None:
        """`source` says where the probabilities come from. If it is "mean", they are 0 or 1."""
        self.threshold = threshold
        self.source = source
        self._contingency = np.zeros(4)
        """The numbers of correct negatives, misses, false alarms and hits."""
        self._squared_errors = 0.0
        self._counts = np.zeros((2, 0 if source == "mean" else _BINS), np.int64)
        """The samples in each bin of probability: without the event in row 0, with it in row 1."""

    def add(self, probabilities: Floats, observed: Floats) -> None:
        """Add a batch of forecast probabilities, with the values that were observed."""
        happened = happens(observed, self.threshold)
        self._contingency += np.bincount(2 * (probabilities >= 0.5) + happened, minlength=4)
        self._squared_errors += float(np.square(probabilities - happened).sum(dtype=float))
        if self._counts.size:
            with np.errstate(divide="ignore"):
                logits = np.log(probabilities / (1 - probabilities))
            positions = np.arcsinh(logits).clip(-_BIN_LIMIT, _BIN_LIMIT)
            bins = ((positions + _BIN_LIMIT) * ((_BINS - 1) / (2 * _BIN_LIMIT))).astype(np.int64)
            self._counts += np.bincount(bins + _BINS * happened, minlength=2 * _BINS).reshape(2, -1)

    def absorb(self, other: Event) -> None:
        """Add all that has been gathered for the same event elsewhere."""
        self._contingency += other._contingency
        self._squared_errors += other._squared_errors
        self._counts += other._counts

    def precision_recall(self) -> tuple[Floats, Floats]:
        """Return the precision and the recall for each cut-off probability, from high to low."""
        filled_bins = self._counts[:, self._counts.any(axis=0)]
        false_alarms, hits = filled_bins[:, ::-1].cumsum(axis=1)
        return hits / (hits + false_alarms), hits / max(1, hits[-1])

    def reliability(self, least_forecasts: int = 20) -> tuple[Floats, Floats]:
        """Return the mean forecast probability and the observed frequency of the event, by class.

        The classes are the probabilities from 0 to 0.1, from 0.1 to 0.2, and so on. A class with
        fewer than `least_forecasts` is left out.
        """
        logits = np.sinh((np.arange(_BINS) + 0.5) / (_BINS - 1) * 2 * _BIN_LIMIT - _BIN_LIMIT)
        probabilities = (1 + np.tanh(logits / 2)) / 2
        counts = self._counts.sum(axis=0)
        classes = np.minimum(probabilities * 10, 9).astype(int)
        forecasts = np.bincount(classes, counts)
        expected_events = np.bincount(classes, counts * probabilities)
        observed_events = np.bincount(classes, self._counts[1])
        used = forecasts >= least_forecasts
        return expected_events[used] / forecasts[used], observed_events[used] / forecasts[used]

    def scores(self) -> dict[str, Score]:
        """Return the event's scores.

        `pod` is the probability of detection, `far` is the false alarm ratio, and `hss` is the
        Heidke skill score. For these, an event is forecast if its probability is at least 0.5.
        """
        negatives, misses, false_alarms, hits = self._contingency
        count = self._contingency.sum()
        events = hits + misses
        alarms = hits + false_alarms
        accuracy = (hits + negatives) / count
        by_chance = (alarms * events + (negatives + misses) * (negatives + false_alarms)) / count**2
        never_happens = "the event never happens in the labels"
        average_precision: Score
        if not events:
            average_precision = Undefined(never_happens)
        elif not self._counts.size:
            average_precision = Undefined("there are no probabilities")
        else:
            precision, recall = self.precision_recall()
            average_precision = float(np.diff(recall, prepend=0) @ precision)
        return {
            "threshold": self.threshold,
            "probability_from": self.source,
            "events": int(events),
            "pod": ratio(hits, events, never_happens),
            "far": ratio(false_alarms, alarms, "the event is never forecast"),
            "hss": ratio(
                accuracy - by_chance,
                1 - by_chance,
                "all labels and forecasts are on the same side of the threshold",
            ),
            "average_precision": average_precision,
            "brier": self._squared_errors / count,
        }
