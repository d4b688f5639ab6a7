"""A batch: square crops of the training data, with a name for each of its parts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..support.arrays import Floats, Integers, Mask

NO_FOLD = -1
"""The fold and the unit of the padding around a chip that is smaller than a crop."""


class Crop(NamedTuple):
    """Where a crop lies in a chip, and how it is flipped and turned."""

    chip: int
    top: int
    left: int
    quarter_turns: int = 0
    is_flipped: bool = False


@cache
def turned_places(side: int) -> Integers:
    """Return the row and the column that each pixel of a turned crop comes from.

    The axes are (way, row or column, row, column). The four turns come first, then their flips.
    """
    places = np.indices((side, side))
    flips = places, places[:, ::-1]
    return np.array([np.rot90(own, turns, (1, 2)) for own in flips for turns in range(4)])


def crop_pixels(layout: Any, places: Any, blank: int) -> Any:
    """Return the row of the chips' arrays for each pixel of some crops, as (crop, row, column).

    The arguments are arrays or tensors: a `Chips.layout`, and each crop's `turned_places`. Pixels
    beyond a chip get the row `blank`.
    """
    first, width, rows_left, columns_left = (layout[:, field, None, None] for field in range(4))
    rows, columns = places[:, 0], places[:, 1]
    is_inside = (rows < rows_left) & (columns < columns_left)
    return (first - blank + rows * width + columns) * is_inside + blank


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
