"""Find out how a map's errors are correlated: from reference labels, or from the map's tags."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ....models.format.card import Correlation
from ...data.labels.truth import Truth
from ...io.rasters.grid import split
from ...io.rasters.ground import Ground
from ...io.rasters.reading import Raster
from ...io.tags import Tags
from ...support.arrays import Floats
from ...support.reservoir import Reservoir
from ..correlation.fitting import Pairs
from ..correlation.function import decode_errors

_LEAST_LABELS = 30
"""The correlation of the errors is not fitted to fewer labels than this."""

_MOST_LABELS = 200_000
"""The correlation is fitted to a random sample of at most this many labels."""

_LEAST_SD_SHARE = 0.1
"""In checking the errors' size, no standard deviation counts as less than this share of the usual."""

Moments = Callable[[Window], tuple[Floats, Floats]]
"""A function that returns a map's means and variances in a window."""


@dataclass(frozen=True)
class ErrorModel:
    """What is known of a map's errors, beyond each pixel's variance."""

    correlation: Correlation
    unit: str
    """The unit of the correlation's ranges: "metre" or "pixel"."""
    source: str
    """Where the correlation comes from, in words that can follow "from"."""
    factor: float = 1
    """The map's standard deviations are multiplied by this."""

    def with_shared(self, share: float) -> ErrorModel:
        """Return the model in which the whole map shares at least this part of the errors' variance."""
        old = self.correlation
        if share <= old.constant:
            return self
        parts = [(own * (1 - share) / (1 - old.constant), reach) for own, reach in old.parts]
        return ErrorModel(Correlation(share, parts), self.unit, self.source, self.factor)


def fitted_errors(truth: Truth, mean: Raster, moments: Moments, ground: Ground) -> ErrorModel:
    """Fit the correlation to the map's errors at labels, and widen too narrow error bars."""
    sample = Reservoir(_MOST_LABELS)  # Each row holds x, y, the error and the SD.
    pixel_width, pixel_height = ground.steps(mean.grid.window)
    with truth.on(0, mean.grid) as read_labels:
        for window in split(mean.grid.window, 1024, 512):
            if labels := read_labels(window):
                means, variances = (own[labels.rows, labels.columns] for own in moments(window))
                x = (labels.columns + window.col_off) * pixel_width
                y = (labels.rows + window.row_off) * pixel_height
                rows = np.c_[x, y, labels.values[0] - means, np.sqrt(variances)]
                sample.add(rows[np.isfinite(rows).all(axis=1) & (variances > 0)])
    if sample.count < _LEAST_LABELS:
        raise Refusal(
            f"{truth.name} has {sample.count} labels on {mean.name}; at least {_LEAST_LABELS} are "
            "needed to estimate how the errors are correlated. Give more labels, or give RANGE."
        )
    rows = sample.rows()
    places, errors, sds = rows[:, :2], rows[:, 2], rows[:, 3]
    standardised = errors / np.maximum(sds, _LEAST_SD_SHARE * np.median(sds))
    factor = max(1e-9, float(np.sqrt(np.square(standardised).mean())))
    pairs = Pairs(places, np.zeros(len(rows), int), min(pixel_width, pixel_height))
    source = f"the map's errors at {sample.count:,} labels of {truth.name}"
    return ErrorModel(pairs.fit(errors / factor, sds), ground.unit, source, max(1, factor))


def tagged_errors(raster: Raster, target: int, ground: Ground) -> ErrorModel:
    """Return what a layer's tags say of the errors of a target, which is counted from 0.

    Ranges in metres cannot be used on a raster that has no CRS.
    """
    errors = decode_errors(raster) or []
    if target >= len(errors) or (errors[target].unit, ground.unit) == ("metre", "pixel"):
        raise Refusal(
            f"{raster.name} does not say how its errors are correlated, and treating its pixels "
            "as independent would make the error bars far too small. Give reference LABELS or "
            "POINTS from which to estimate the correlation, or give a RANGE."
        )
    own = errors[target]
    correlation = own.member if Tags.of(raster).members == "1" else own.ensemble
    return ErrorModel(correlation, own.unit, "the model's errors on held-out labels")
