"""What every kind of label gives for a window of a scene."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from ...support.arrays import Floats, Integers


@dataclass(frozen=True)
class Samples:
    """Labels at pixels of the window. A pixel may have several."""

    rows: Integers
    columns: Integers
    values: Floats
    """(target, sample), with NaN where only other targets are known."""
    places: Floats
    """(x and y, sample) in the window's pixels. All the pixels of a plot have one place."""

    def as_array(self, height: int, width: int) -> Floats:
        """(target, row, column), averaged where a pixel has several."""
        cells = self.rows * width + self.columns
        known = ~np.isnan(self.values)
        with np.errstate(invalid="ignore"):
            means = [
                np.bincount(cells[has], values[has], height * width)
                / np.bincount(cells[has], minlength=height * width)
                for values, has in zip(self.values, known, strict=True)
            ]
        return np.array(means, np.float32).reshape(-1, height, width)


SceneLabels = Callable[[Window], Samples | None]


def samples_of(values: Floats) -> Samples | None:
    """The labelled pixels of an array of (target, row, column)."""
    rows, columns = np.nonzero(~np.isnan(values).all(axis=0))
    if not len(rows):
        return None
    return Samples(rows, columns, values[:, rows, columns], np.array([columns, rows]) + 0.5)
