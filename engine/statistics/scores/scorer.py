"""The scores of one map for one target, gathered from any number of batches in bounded memory.

`docs/uncertainty.md` defines the scores. CRPS is the continuous ranked probability score.
"""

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
"""The symmetric mean absolute percentage error counts only labels of a larger absolute value."""

_LEAST_LEVELS = 19
"""A CRPS from quantiles needs at least this many levels."""

_Z90 = float(ndtri(0.95))
"""A normal distribution's 90 % interval reaches this many standard deviations from its mean."""

_CARD_SCORES = ("count", "rmse", "mae", "bias", "r2", "crps", "coverage_90")


@dataclass(frozen=True)
class Forecast:
    """What a map predicts for many samples. The samples are on the last axis of each array."""

    mean: Floats
    variance: Floats | None = None
    quantiles: Floats | None = None
    """The quantiles at rising levels, with the shape (level, sample)."""
    probabilities: dict[float, Floats] = field(default_factory=dict)
    """The probabilities of exceedance, by threshold."""


def spans_evenly(levels: Sequence[float]) -> bool:
    """Return whether there are enough levels, evenly spaced from near 0 to near 1, for a CRPS.

    Only then does the mean pinball loss over the levels approximate its integral.
    """
    steps = np.diff(levels)
    if len(levels) < _LEAST_LEVELS or np.ptp(steps) > 0.02 * steps[0]:
        return False
    return bool(max(levels[0], 1 - levels[-1]) <= 1.02 * steps[0])


def _event_probabilities(
    forecast: Forecast, mean: Floats, sd: Floats | None, threshold: float
) -> tuple[Floats, str]:
    """Return the probabilities of reaching a threshold, and the name of their source."""
    if threshold in forecast.probabilities:
        return forecast.probabilities[threshold], "exceedance"
    if sd is None:
        return happens(mean, threshold).astype(np.float32), "mean"
    normal = ndtr((mean - threshold) / np.maximum(sd, 1e-30))
    return np.where(sd > 0, normal, happens(mean, threshold)), "mean and variance"


def _dot(first: Floats, second: Any) -> float:
    """Return the dot product. BLAS is avoided, because its sum depends on its number of threads."""
    return float(np.einsum("i,i", first, second))


class Scorer:
    """Keeps running sums over forecasts and observations, and calculates scores from them."""

    def __init__(self, levels: Sequence[float] = (), thresholds: Sequence[float] = ()) -> None:
        """`levels` are those of the forecasts' quantiles. Each threshold is scored as an event."""
        self.levels = list(levels)
        self._thresholds = thresholds
        self.events: list[Event] = []
        self._sums: dict[str, float] = {}
        self._sources: dict[str, str] = {}
        """Which parts of the forecast the "crps" and the "interval" are calculated from."""
        self._origin: tuple[float, float] | None = None
        """The first mean and label. Sums are taken relative to them, so that no digits are lost."""

    def add(self, forecast: Forecast, observed: Floats) -> Floats:
        """Add a batch, and return each sample's squared error, absolute error and CRPS."""
        mean, labels = forecast.mean.astype(float), observed.astype(float)
        errors = mean - labels
        absolute_errors = np.abs(errors)
        self._add_sums(
            count=len(labels),
            error=errors.sum(),
            absolute_error=absolute_errors.sum(),
            squared_error=_dot(errors, errors),
        )
        self._add_moments(mean, labels)

        in_smape = np.abs(observed.astype(np.float32)) > np.float32(_SMAPE_FROM)
        relative_errors = absolute_errors / np.maximum(np.abs(mean) + np.abs(labels), 1e-300)
        self._add_sums(smape_count=in_smape.sum(), smape=2 * _dot(relative_errors, in_smape))

        sd = None
        if forecast.variance is not None:
            sd = np.sqrt(forecast.variance)
            self._add_sums(variance=forecast.variance.sum(dtype=float))

        if forecast.quantiles is not None and spans_evenly(self.levels):
            crps = crps_from_quantiles(forecast.quantiles, self.levels, labels)
            self._sources["crps"] = "quantiles"
        elif sd is not None:
            crps = crps_normal(mean, sd, labels)
            self._sources["crps"] = "mean and variance"
        else:
            crps = absolute_errors
            self._sources["crps"] = "mean"
        self._add_sums(crps=crps.sum())

        if forecast.quantiles is not None and {0.05, 0.95} <= set(self.levels):
            low, high = (forecast.quantiles[self.levels.index(level)] for level in (0.05, 0.95))
            inside = (labels >= low) & (labels <= high)
            self._add_sums(inside=inside.sum(), width=(high - low).sum(dtype=float))
            self._sources["interval"] = "quantiles"
        elif sd is not None:
            inside = absolute_errors <= _Z90 * sd
            self._add_sums(inside=inside.sum(), width=2 * _Z90 * sd.sum(dtype=float))
            self._sources["interval"] = "mean and variance"

        for index, threshold in enumerate(self._thresholds):
            probabilities, source = _event_probabilities(forecast, mean, sd, threshold)
            if index == len(self.events):
                self.events.append(Event(threshold, source))
            self.events[index].add(probabilities, observed)
        return np.array([errors * errors, absolute_errors, crps])

    def _add_sums(self, **sums: Any) -> None:
        for key, value in sums.items():
            self._sums[key] = self._sums.get(key, 0) + float(value)

    def _add_moments(self, mean: Floats, labels: Floats) -> None:
        """Add the sums for the variances and the covariance of the means x and the labels y."""
        if self._origin is None:
            self._origin = float(mean[0]), float(labels[0])
        x, y = mean - self._origin[0], labels - self._origin[1]
        self._add_sums(x=x.sum(), y=y.sum(), xx=_dot(x, x), yy=_dot(y, y), xy=_dot(x, y))

    def absorb(self, other: Scorer) -> None:
        """Add all that another scorer with the same levels and thresholds has gathered."""
        if other._origin is None:
            return
        if self._origin is None:
            self._origin, self._sources = other._origin, other._sources
            self.events = [Event(event.threshold, event.source) for event in other.events]
        sums = other._sums
        count, x, y = sums["count"], sums["x"], sums["y"]
        dx, dy = np.subtract(other._origin, self._origin)
        self._add_sums(**sums)
        self._add_sums(
            x=count * dx,
            y=count * dy,
            xx=dx * (2 * x + count * dx),
            yy=dy * (2 * y + count * dy),
            xy=dx * y + dy * x + count * dx * dy,
        )
        for event, others in zip(self.events, other.events, strict=True):
            event.absorb(others)

    def pit(self, forecast: Forecast, observed: Floats) -> Floats | None:
        """Return the forecast probability of a value below each observation (the PIT).

        Quantiles only show between which two levels it lies, so it is drawn at random there.
        Without enough quantiles, the forecast is taken to be normal. If there is no variance
        either, the result is None.
        """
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
        """Return the scores of all batches so far, except for the scores of the events."""
        sums = self._sums
        count = sums["count"]
        # These are the sums of squares and of products, taken about the averages.
        map_squares = max(0, sums["xx"] - sums["x"] ** 2 / count)
        label_squares = max(0, sums["yy"] - sums["y"] ** 2 / count)
        products = sums["xy"] - sums["x"] * sums["y"] / count
        _, label_origin = self._origin or (0, 0)
        label_total = sums["y"] + count * label_origin
        squared_error = sums["squared_error"]

        no_variance = Undefined("there is no variance")
        spread_error_ratio: Score = no_variance
        if "variance" in sums:
            spread_error_ratio = ratio(
                math.sqrt(sums["variance"]), math.sqrt(squared_error), "the map has no error"
            )
        return {
            "count": int(count),
            "rmse": math.sqrt(squared_error / count),
            "mse": squared_error / count,
            "mae": sums["absolute_error"] / count,
            "bias": sums["error"] / count,
            "bias_percent": ratio(100 * sums["error"], label_total, "the labels sum to zero"),
            "smape": ratio(
                100 * sums["smape"], sums["smape_count"], f"no label is above {_SMAPE_FROM}"
            ),
            "correlation": ratio(
                products,
                math.sqrt(map_squares * label_squares),
                "the map or the labels are constant",
            ),
            "r2": ratio(label_squares - squared_error, label_squares, "the labels are constant"),
            "crps": sums["crps"] / count,
            "crps_from": self._sources["crps"],
            "coverage_90": sums["inside"] / count if "inside" in sums else no_variance,
            "width_90": sums["width"] / count if "width" in sums else no_variance,
            "interval_from": self._sources.get("interval", no_variance),
            "spread_error_ratio": spread_error_ratio,
        }

    def summary(self) -> Scores:
        """Return the few scores that a model's card holds. An undefined score is None."""
        scores = self.scores()
        summary: Scores = {}
        for key in _CARD_SCORES:
            value = scores[key]
            summary[key] = value if isinstance(value, int | float) else None
        return summary


def for_json(scores: dict[str, Any]) -> dict[str, Any]:
    """Return the scores with None for each undefined one, and the reasons under "undefined"."""
    reasons = {key: value.reason for key, value in scores.items() if isinstance(value, Undefined)}
    return {**scores, **dict.fromkeys(reasons), "undefined": reasons}
