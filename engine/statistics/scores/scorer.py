"""The scores of one map for one target, gathered from any number of batches in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ....models.format.card import Scores
from ...support.arrays import Floats
from .events import Event, Score, Undefined, happens, ratio
from .formulas import crps_from_quantiles, crps_normal

_SMAPE_FROM = 0.1
_LEAST_LEVELS = 19
_Z90 = float(ndtri(0.95))


@dataclass(frozen=True)
class Forecast:
    """For many samples; the sample is each array's last axis."""

    mean: Floats
    variance: Floats | None = None
    quantiles: Floats | None = None
    """At rising levels."""
    probabilities: dict[float, Floats] = field(default_factory=dict)


def spans_evenly(levels: Sequence[float]) -> bool:
    """Whether the mean pinball loss over these levels stands for its integral."""
    steps = np.diff(levels)
    if len(levels) < _LEAST_LEVELS or np.ptp(steps) > 0.02 * steps[0]:
        return False
    return bool(max(levels[0], 1 - levels[-1]) <= 1.02 * steps[0])


class Scorer:
    def __init__(self, levels: Sequence[float] = (), thresholds: Sequence[float] = ()) -> None:
        self.levels, self._thresholds = list(levels), thresholds
        self.events: list[Event] = []
        self._sums: dict[str, float] = {}
        self._sources: dict[str, str] = {}
        self._origin: tuple[float, float] | None = None

    def add(self, forecast: Forecast, observed: Floats) -> Floats:
        """Return each sample's squared error, absolute error and CRPS."""
        p, y = forecast.mean.astype(float), observed.astype(float)
        self._origin = self._origin or (float(p[0]), float(y[0]))  # sums about it lose no digits
        errors, dp, dy = p - y, p - self._origin[0], y - self._origin[1]
        absolute, sd = np.abs(errors), None
        large = np.abs(observed.astype(np.float32)) > np.float32(_SMAPE_FROM)
        sums = {
            "n": len(y),
            "error": errors.sum(),
            "absolute": absolute.sum(),
            "squares": errors @ errors,
            "p": dp.sum(),
            "y": dy.sum(),
            "pp": dp @ dp,
            "yy": dy @ dy,
            "py": dp @ dy,
            "large": large.sum(),
            "relative": (absolute / np.maximum(np.abs(p) + np.abs(y), 1e-300)) @ large * 2,
        }
        crps, self._sources["crps"] = absolute, "mean"
        if forecast.variance is not None:
            sd, sums["variance"] = np.sqrt(forecast.variance), forecast.variance.sum(dtype=float)
        if forecast.quantiles is not None and spans_evenly(self.levels):
            crps = crps_from_quantiles(forecast.quantiles, self.levels, y)
            self._sources["crps"] = "quantiles"
        elif sd is not None:
            crps, self._sources["crps"] = crps_normal(p, sd, y), "mean and variance"
        sums["crps"] = crps.sum()
        if forecast.quantiles is not None and {0.05, 0.95} <= set(self.levels):
            low, high = (forecast.quantiles[self.levels.index(level)] for level in (0.05, 0.95))
            sums |= {
                "inside": ((y >= low) & (y <= high)).sum(),
                "width": (high - low).sum(dtype=float),
            }
            self._sources["interval"] = "quantiles"
        elif sd is not None:
            sums |= {
                "inside": (absolute <= _Z90 * sd).sum(),
                "width": 2 * _Z90 * sd.sum(dtype=float),
            }
            self._sources["interval"] = "mean and variance"
        for key, value in sums.items():
            self._sums[key] = self._sums.get(key, 0) + float(value)
        for index, threshold in enumerate(self._thresholds):
            source, probabilities = "exceedance", forecast.probabilities.get(threshold)
            if probabilities is None and sd is not None:
                source = "mean and variance"
                probabilities = np.where(
                    sd > 0, ndtr((p - threshold) / np.maximum(sd, 1e-30)), happens(p, threshold)
                )
            elif probabilities is None:
                source, probabilities = "mean", happens(p, threshold).astype(np.float32)
            if index == len(self.events):
                self.events.append(Event(threshold, source))
            self.events[index].add(probabilities, observed)
        return np.array([errors * errors, absolute, crps])

    def pit(self, forecast: Forecast, observed: Floats) -> Floats | None:
        """The forecast probability of less than was observed; drawn at random where it is a range."""
        draws = np.random.default_rng(0).random(len(observed))
        if forecast.quantiles is not None and spans_evenly(self.levels):
            edges = np.array([0, *self.levels, 1])
            low = edges[(forecast.quantiles < observed).sum(axis=0)]
            high = edges[(forecast.quantiles <= observed).sum(axis=0) + 1]
            drawn: Floats = low + draws * (high - low)
            return drawn
        if forecast.variance is None:
            return None
        normal: Floats = ndtr(
            (observed - forecast.mean) / np.sqrt(np.maximum(forecast.variance, 1e-30))
        )
        return normal

    def scores(self) -> dict[str, Score]:
        s, n = self._sums, self._sums["n"]
        own, other = (max(0, s[2 * key] - s[key] ** 2 / n) for key in "py")
        total = s["y"] + n * (self._origin or (0, 0))[1]
        unknown = Undefined("there is no variance")
        spread = math.sqrt(s["variance"]) if "variance" in s else None
        return {
            "count": int(n),
            "rmse": math.sqrt(s["squares"] / n),
            "mse": s["squares"] / n,
            "mae": s["absolute"] / n,
            "bias": s["error"] / n,
            "bias_percent": ratio(100 * s["error"], total, "the labels sum to zero"),
            "smape": ratio(100 * s["relative"], s["large"], f"no label is above {_SMAPE_FROM}"),
            "correlation": ratio(
                s["py"] - s["p"] * s["y"] / n,
                math.sqrt(own * other),
                "the map or the labels are constant",
            ),
            "r2": ratio(other - s["squares"], other, "the labels are constant"),
            "crps": s["crps"] / n,
            "crps_from": self._sources["crps"],
            "coverage_90": s["inside"] / n if "inside" in s else unknown,
            "width_90": s["width"] / n if "width" in s else unknown,
            "interval_from": self._sources.get("interval", unknown),
            "spread_error_ratio": unknown
            if spread is None
            else ratio(spread, math.sqrt(s["squares"]), "the map has no error"),
        }

    def summary(self) -> Scores:
        """The few scores that a model's card holds."""
        scores = self.scores()
        values = {
            key: scores[key]
            for key in ("count", "rmse", "mae", "bias", "r2", "crps", "coverage_90")
        }
        return {
            key: value if isinstance(value, int | float) else None for key, value in values.items()
        }


def plain(scores: dict[str, Any]) -> dict[str, Any]:
    """For JSON: an undefined score is null, and `undefined` holds its reason."""
    reasons = {key: value.reason for key, value in scores.items() if isinstance(value, Undefined)}
    return {**scores, **dict.fromkeys(reasons), "undefined": reasons}
