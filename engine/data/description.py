"""What the training data is like: the ranges of its values, and their scaling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...models.format.card import Band, Range, Target
from ...models.scaling import Scaling
from ..support.arrays import Floats

_CLIP_PERCENTILES = (0.1, 99.9)
"""Values outside these percentiles count as extreme."""


def _known_values_by_channel(values: Floats) -> list[Floats]:
    return [column[~np.isnan(column)].astype(float) for column in values.T]


def scaling(values: Floats) -> Scaling:
    """Return the centre and the scale of each channel, for an array of (sample, channel).

    They are the mean and the standard deviation. The lowest and the highest 0.1 % of the values are
    clipped first, so that a few wild values do not count.
    """
    centres, scales = [], []
    for known in _known_values_by_channel(values):
        column = known if len(known) else np.zeros(1)
        clipped = column.clip(*np.percentile(column, _CLIP_PERCENTILES))
        centres.append(float(clipped.mean()))
        if np.ptp(clipped) > 0:
            spread = clipped.std()
        elif np.ptp(column) > 0:  # Only the extreme values differ from the rest.
            spread = column.std()
        else:
            spread = abs(column[0])
        scales.append(float(spread) or 1.0)
    return Scaling(centres, scales)


def predictor_scaling(pixels: Floats, categories: Mapping[int, Sequence[float]]) -> Scaling:
    """Return the `scaling` of a sample of (pixel, band), in which some bands hold categories."""
    is_coded = np.isin(np.arange(pixels.shape[1]), list(categories))
    return replace(scaling(np.where(is_coded, 0, pixels)), categories=categories)


def value_range(values: Floats) -> Range | None:
    """Return the values' range without the lowest and highest 0.1 %, or None if all are NaN."""
    known = values[~np.isnan(values)].astype(float)
    if not len(known):
        return None
    low, high = np.percentile(known, _CLIP_PERCENTILES).tolist()
    return Range(low, high, float(np.abs(known).mean()))


def bands(
    pixels: Floats,
    names: Sequence[str | None],
    optional: Sequence[bool],
    categories: Mapping[int, Sequence[float]],
) -> list[Band]:
    """Describe each band for the model's card, from a sample of (pixel, band)."""
    return [
        Band(name, None, is_optional, list(categories[index]))
        if index in categories
        else Band(name, value_range(pixels[:, index]), is_optional)
        for index, (name, is_optional) in enumerate(zip(names, optional, strict=True))
    ]


def titles(targets: Sequence[Target]) -> list[str]:
    """Return what messages call each target: its name, or else "target variable" and a number."""
    if len(targets) == 1:
        return [targets[0].name or "the target variable"]
    return [target.name or f"target variable {number}" for number, target in enumerate(targets, 1)]
