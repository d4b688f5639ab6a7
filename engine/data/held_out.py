"""The table of held-out predictions: each label, as predicted by a member that never saw it.

Calibration, the scores, the verdict and the correlation of the errors all read this one table.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..support.arrays import Floats, Integers, Mask


@dataclass(frozen=True)
class HeldOut:
    """A table in which every array has one row for each label. The rows are sorted by member."""

    labels: Floats
    """The true values, as (label, target). NaN means that only other targets are known."""
    predictors: Floats
    """The predictors at each label, averaged over its pixels, as (label, band)."""
    outputs: Floats
    """What the network of `member` gave there, as (label, output)."""
    member: Integers
    """The member that held the label out."""
    fold: Integers
    block: Integers
    """The block of ground. Blocks lie far enough apart to count as independent."""
    unit: Integers
    """The label unit, such as a plot. Its labels are not independent of each other."""
    scene: Integers
    """The scene, which tells the dates of one place apart."""
    place: Integers
    """The row and the column in that scene, as (label, 2)."""
    outputs_of_all: Floats | None = None
    """What every member's network gave there, as (label, member, output), where that is known."""

    def __len__(self) -> int:
        return len(self.labels)

    def where(self, rows: Mask | Integers) -> HeldOut:
        """Return the table with only these rows."""
        columns = {name: array[rows] for name, array in vars(self).items() if array is not None}
        return HeldOut(**columns)

    @staticmethod
    def joined(tables: Sequence[HeldOut]) -> HeldOut:
        """Return one table with the rows of all these tables."""
        names = [name for name, array in vars(tables[0]).items() if array is not None]
        return HeldOut(**{n: np.concatenate([getattr(t, n) for t in tables]) for n in names})
