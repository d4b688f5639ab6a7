"""What the training data is like: the ranges of its values, and their scaling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...models.format.card import Band, Range, Target
from ...models.scaling import Scaling
from ..support.arrays import Floats


def _known(values: Floats) -> list[Floats]:
    return [column[~np.isnan(column)].astype(float) for column in values.T]


def scaling(values: Floats) -> Scaling:
    """For (sample, channel). The outer thousandths are clipped, so a few wild values do not count."""
    centres, scales = [], []
    for column in _known(values):
        column = column if len(column) else np.zeros(1)
        clipped = column.clip(*np.percentile(column, (0.1, 99.9)))
        centres.append(float(clipped.mean()))
        varies = np.ptp(clipped) > 0, np.ptp(column) > 0
        spread = clipped.std() if varies[0] else column.std() if varies[1] else abs(column[0])
        scales.append(float(spread) or 1.0)
    return Scaling(centres, scales)


def value_range(values: Floats) -> Range | None:
    """It leaves out the outer thousandths too."""
    known = values[~np.isnan(values)].astype(float)
    if not len(known):
        return None
    low, high = np.percentile(known, (0.1, 99.9)).tolist()
    return Range(low, high, float(np.abs(known).mean()))


def bands(pixels: Floats, names: Sequence[str | None], optional: Sequence[bool]) -> list[Band]:
    return [
        Band(*fields) for fields in zip(names, map(value_range, pixels.T), optional, strict=True)
    ]


def titles(targets: Sequence[Target]) -> list[str]:
    """Return what messages call each target: its name, or else "target variable" with its number."""
    if len(targets) == 1:
        return [targets[0].name or "the target variable"]
    return [own.name or f"target variable {number}" for number, own in enumerate(targets, 1)]
