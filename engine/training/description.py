"""What the training data is like: ranges, scaling, and the bounds of the labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from ...jobs.errors import Refusal
from ...models.card import Band, Range, Target
from ...models.member import Scaling
from ..arrays import Floats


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


def with_units(targets: Sequence[Target], units: Sequence[str] | None) -> list[Target]:
    if units and len(units) not in (1, len(targets)):
        raise Refusal(
            f"UNITS has {len(units)} entries, but the labels have {len(targets)} targets; "
            "give one for all, or one for each."
        )
    if not units:
        return list(targets)
    return [structs.replace(t, units=units[i % len(units)]) for i, t in enumerate(targets)]


def bounded(target: Target, least: float, most: float) -> Target:
    """The target with the bounds that its labels show.

    Labels of one sign keep that sign. Shares, which end at exactly 1 or 100 or are in percent,
    keep to that too.
    """
    if least >= 0:
        is_share = most in (1, 100) or (target.units == "%" and most <= 100)
        top = 100.0 if target.units == "%" else float(most)
        return structs.replace(target, low=0.0, high=top if is_share else None)
    return structs.replace(target, high=0.0) if most <= 0 else target
