"""Scores of the raw ensemble and of the corrected forecasts, on rows with an observation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...models.format.card import Scores
from ..statistics.scores.events import happens
from ..statistics.scores.forecasts import Forecasts
from ..statistics.scores.formulas import CRPS_LEVELS
from ..statistics.scores.scorer import Forecast, Scorer, plain
from ..support.arrays import Floats, Integers
from .rows import Rows


def raw_forecast(rows: Rows, which: Integers) -> Forecast:
    mean, sd = (values[which] for values in rows.moments)
    return Forecast(mean, np.nan_to_num(sd) ** 2, rows.raw_quantiles(CRPS_LEVELS, which))


def raw_scores(rows: Rows, which: Integers) -> Scores:
    scorer = Scorer(CRPS_LEVELS)
    scorer.add(raw_forecast(rows, which), rows.observed[which])
    return scorer.summary()


def ranks(rows: Rows, which: Integers) -> tuple[Floats, int]:
    """Each observation's place in the raw ensemble, from 0 to 1, and how many bins suit that."""
    observed = rows.observed[which]
    if len(rows.columns.members) < 2:
        pit = Scorer(CRPS_LEVELS).pit(raw_forecast(rows, which), observed)
        return observed * np.nan if pit is None else pit, 10
    members, stored = rows.members[:, which], observed.astype(np.float32)
    below, tied = (members < stored).sum(axis=0), (members == stored).sum(axis=0)
    drawn = below + np.random.default_rng(0).random(len(which)) * (tied + 1)
    return drawn / ((~np.isnan(members)).sum(axis=0) + 1), min(len(members) + 1, 20)


class Comparison:
    """The corrected forecasts beside the raw ones, gathered in batches."""

    def __init__(self, rows: Rows, thresholds: Sequence[float]) -> None:
        self._rows, self._thresholds = rows, thresholds
        self._scorers = {
            "corrected": Scorer(CRPS_LEVELS, thresholds),
            "raw": Scorer(CRPS_LEVELS, thresholds),
        }

    def add(self, which: Integers, corrected: Forecasts) -> None:
        mixture = corrected.mixture
        probabilities = {t: mixture.exceedance(t) for t in self._thresholds}
        own = Forecast(
            corrected.mean, corrected.variance, mixture.quantiles(CRPS_LEVELS), probabilities
        )
        raw = raw_forecast(self._rows, which)
        if self._rows.columns.members:
            members = self._rows.members[:, which]
            present = (~np.isnan(members)).sum(axis=0)
            raw.probabilities.update(
                {t: happens(members, t).sum(axis=0) / present for t in self._thresholds}
            )
        for scorer, forecast in zip(self._scorers.values(), (own, raw), strict=True):
            scorer.add(forecast, self._rows.observed[which])

    def scores(self, target: str | None) -> list[dict[str, Any]]:
        return [
            plain(
                {
                    "map": name,
                    "target": target,
                    **s.scores(),
                    "thresholds": [plain(e.scores()) for e in s.events],
                }
            )
            for name, s in self._scorers.items()
        ]
