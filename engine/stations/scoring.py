"""Score the raw ensemble and the corrected forecasts.

In these functions, `indices` says which of the table's rows to score. Each needs an observation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...models.format.card import Scores
from ..statistics.scores.events import happens
from ..statistics.scores.forecasts import Forecasts
from ..statistics.scores.formulas import CRPS_LEVELS
from ..statistics.scores.scorer import Forecast, Scorer, for_json
from ..support.arrays import Floats, Integers
from .rows import Rows

_PIT_BINS = 10
_MOST_RANK_BINS = 20


def raw_forecast(rows: Rows, indices: Integers) -> Forecast:
    """Return the raw ensemble's mean, variance and quantiles. A missing spread counts as zero."""
    mean, sd = (values[indices] for values in rows.moments)
    return Forecast(mean, np.nan_to_num(sd) ** 2, rows.raw_quantiles(CRPS_LEVELS, indices))


def raw_scores(rows: Rows, indices: Integers) -> Scores:
    """Return the raw ensemble's scores, as a model's card holds them."""
    scorer = Scorer(CRPS_LEVELS)
    scorer.add(raw_forecast(rows, indices), rows.observed[indices])
    return scorer.summary()


def ranks(rows: Rows, indices: Integers) -> tuple[Floats, int]:
    """Return each observation's rank in the raw ensemble, from 0 to 1, and a number of bins.

    The number of bins suits a histogram of the ranks. Ties are broken at random. With fewer than
    two members, the raw forecast's probability of a lower value (the PIT) stands for the rank.
    """
    observed = rows.observed[indices]
    if len(rows.columns.members) < 2:
        pit = Scorer(CRPS_LEVELS).pit(raw_forecast(rows, indices), observed)
        if pit is None:
            pit = np.full_like(observed, np.nan)
        return pit, _PIT_BINS
    members = rows.members[:, indices]
    observed = observed.astype(np.float32)  # The members are float32, and ties must be found.
    below, tied = (members < observed).sum(axis=0), (members == observed).sum(axis=0)
    rank = below + np.random.default_rng(0).random(len(indices)) * (tied + 1)
    present = (~np.isnan(members)).sum(axis=0)
    return rank / (present + 1), min(len(members) + 1, _MOST_RANK_BINS)


class Comparison:
    """Scores the corrected forecasts and the raw ensemble on the same rows, batch by batch."""

    def __init__(self, rows: Rows, thresholds: Sequence[float]) -> None:
        self._rows = rows
        self._thresholds = thresholds
        self._scorers = {
            "corrected": Scorer(CRPS_LEVELS, thresholds),
            "raw": Scorer(CRPS_LEVELS, thresholds),
        }

    def add(self, indices: Integers, forecasts: Forecasts) -> None:
        """Add a batch of rows, with the corrected forecasts for them."""
        mixture = forecasts.mixture
        probabilities = {threshold: mixture.exceedance(threshold) for threshold in self._thresholds}
        corrected = Forecast(
            forecasts.mean, forecasts.variance, mixture.quantiles(CRPS_LEVELS), probabilities
        )
        raw = raw_forecast(self._rows, indices)
        if self._rows.columns.members:
            # The raw probability of an event is the share of the members that forecast it.
            members = self._rows.members[:, indices]
            present = (~np.isnan(members)).sum(axis=0)
            for threshold in self._thresholds:
                raw.probabilities[threshold] = happens(members, threshold).sum(axis=0) / present
        observed = self._rows.observed[indices]
        self._scorers["corrected"].add(corrected, observed)
        self._scorers["raw"].add(raw, observed)

    def scores(self, target: str | None) -> list[dict[str, Any]]:
        """Return the corrected forecasts' scores and then the raw ones, as they go into JSON."""
        entries = []
        for name, scorer in self._scorers.items():
            scores: dict[str, Any] = {"map": name, "target": target, **scorer.scores()}
            scores["thresholds"] = [for_json(event.scores()) for event in scorer.events]
            entries.append(for_json(scores))
        return entries
