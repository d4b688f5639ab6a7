"""A batch: square crops of the training data, with a name for each of its parts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from ..support.arrays import Floats, Integers, Mask

NO_FOLD = -1
"""The fold and the unit of the padding around a chip that is smaller than a crop."""


@dataclass(frozen=True)
class Crop:
    """Where a crop lies in a chip, and how it is flipped and turned."""

    chip: int
    top: int
    left: int
    quarter_turns: int = 0
    is_flipped: bool = False


@cache
def turned_places(side: int, quarter_turns: int, is_flipped: bool) -> Integers:
    """Return the row and the column that each pixel of a turned crop comes from."""
    places = np.indices((side, side))
    return np.rot90(places[:, ::-1] if is_flipped else places, quarter_turns, (1, 2)).copy()


@dataclass(frozen=True)
class Batch:
    """The crops of one training step. Each array begins with the axes (crop, row, column)."""

    predictors: Floats
    """The last axis holds the bands. NaN means missing."""
    labels: Floats
    """The last axis holds the targets. NaN means unlabelled."""
    folds: Integers
    """The fold of each label."""
    units: Integers
    """The label unit of each label. All pixels of one plot, on all dates, have the same number."""

    def __len__(self) -> int:
        return len(self.predictors)

    def __getitem__(self, crops: slice) -> Batch:
        return Batch(**{name: part[crops] for name, part in vars(self).items()})

    @property
    def is_labelled(self) -> Mask:
        """Return a mask of the pixels where at least one target is known."""
        return np.asarray(~np.isnan(self.labels).all(axis=-1))
