"""Scores of an event, such as 10 mm/h or more, gathered from any number of batches."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...support.arrays import Floats, Mask

_BINS = 1 << 18
_REACH = 7.5
"""Bins are even in asinh(logit(p)), so probabilities near 0 and 1 keep their order too."""


@dataclass(frozen=True)
class Undefined:
    reason: str


Score = float | str | Undefined


def ratio(top: float, bottom: float, reason: str) -> float | Undefined:
    return float(top / bottom) if bottom else Undefined(reason)


def happens(values: Floats, threshold: float) -> Mask:
    """Compared as float32, in which a label of 0.1 is stored."""
    stored = values.astype(np.float32, copy=False)
    return stored > 0 if threshold == 0 else stored >= np.float32(threshold)


class Event:
    def __init__(self, threshold: float, source: str) -> None:
        """`source` says where the probabilities come from; for `mean` they are 0 or 1."""
        self.threshold, self.source = threshold, source
        self._table, self._squares = np.zeros(4), 0.0
        self._counts = np.zeros((2, 0 if source == "mean" else _BINS), np.int64)

    def add(self, probabilities: Floats, observed: Floats) -> None:
        events = happens(observed, self.threshold)
        self._table += np.bincount(2 * (probabilities >= 0.5) + events, minlength=4)
        self._squares += float(np.square(probabilities - events).sum(dtype=float))
        if self._counts.size:
            with np.errstate(divide="ignore"):
                place = np.arcsinh(np.log(probabilities / (1 - probabilities))).clip(
                    -_REACH, _REACH
                )
            bins = ((place + _REACH) * ((_BINS - 1) / (2 * _REACH))).astype(np.int64)
            self._counts += np.bincount(bins + _BINS * events, minlength=2 * _BINS).reshape(2, -1)

    def precision_recall(self) -> tuple[Floats, Floats]:
        """As the probability at which the event is forecast falls."""
        others, events = self._counts[:, self._counts.any(axis=0)][:, ::-1].cumsum(axis=1)
        return events / (events + others), events / max(1, events[-1])

    def reliability(self, least: int = 20) -> tuple[Floats, Floats]:
        """For each tenth of probability with that many forecasts: their mean, and the event's share."""
        logits = np.sinh((np.arange(_BINS) + 0.5) / (_BINS - 1) * 2 * _REACH - _REACH)
        probabilities, counts = (1 + np.tanh(logits / 2)) / 2, self._counts.sum(axis=0)
        tenths = np.minimum(probabilities * 10, 9).astype(int)
        total, said, seen = (
            np.bincount(tenths, w) for w in (counts, counts * probabilities, self._counts[1])
        )
        return said[total >= least] / total[total >= least], seen[total >= least] / total[
            total >= least
        ]

    def scores(self) -> dict[str, Score]:
        """An event counts as forecast from a probability of 0.5. HSS is Heidke's skill score."""
        quiet, missed, false, hit = self._table
        count, never = self._table.sum(), "the event never happens in the labels"
        chance = ((hit + false) * (hit + missed) + (quiet + missed) * (quiet + false)) / count**2
        average: Score = Undefined("there are no probabilities" if hit + missed else never)
        if self._counts.size and hit + missed:
            precision, recall = self.precision_recall()
            average = float(np.diff(recall, prepend=0) @ precision)
        return {
            "threshold": self.threshold,
            "probability_from": self.source,
            "events": int(hit + missed),
            "pod": ratio(hit, hit + missed, never),
            "far": ratio(false, hit + false, "the event is never forecast"),
            "hss": ratio((hit + quiet) / count - chance, 1 - chance, "neither labels nor map vary"),
            "average_precision": average,
            "brier": self._squares / count,
        }
