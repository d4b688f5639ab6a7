"""The labels in one window of a scene, in the same form for rasters, points and plots."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from ...support.arrays import Floats, Integers


@dataclass(frozen=True)
class Samples:
    """The labels in a window, each with its pixel. A pixel may have several labels."""

    rows: Integers
    columns: Integers
    values: Floats
    """The labels, as (target, sample). NaN means that only other targets are known."""
    places: Floats
    """The x and y of each label's unit in the window's pixels, as (2, sample).

    All the pixels of a plot have the same place.
    """
    are_classes: bool = False

    def as_array(self, height: int, width: int) -> Floats:
        """Return the labels as (target, row, column), averaged where a pixel has several.

        Of several classes a pixel takes the commonest, and of equally common ones the first.
        """
        pixels = self.rows * width + self.columns
        if self.are_classes:
            classes = np.full(height * width, np.nan, np.float32)
            classes[pixels] = self.values[0]
            if np.count_nonzero(~np.isnan(classes)) < len(pixels):
                keys = pixels + 1j * self.values[0].astype(float)
                _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
                best_first = firsts[np.lexsort((firsts, -counts))]
                best = best_first[np.unique(pixels[best_first], return_index=True)[1]]
                classes[pixels[best]] = self.values[0, best]
            return classes.reshape(1, height, width)
        with np.errstate(invalid="ignore"):
            means = [
                np.bincount(pixels[is_known], values[is_known], height * width)
                / np.bincount(pixels[is_known], minlength=height * width)
                for values, is_known in zip(self.values, ~np.isnan(self.values), strict=True)
            ]
        return np.array(means, np.float32).reshape(-1, height, width)


SceneLabels = Callable[[Window], Samples | None]
"""A function that returns the labels in a window of one scene, or None if there are none."""


def samples_of(values: Floats) -> Samples | None:
    """Return the labelled pixels of an array of (target, row, column), or None if all are NaN."""
    rows, columns = np.nonzero(~np.isnan(values).all(axis=0))
    if not len(rows):
        return None
    return Samples(rows, columns, values[:, rows, columns], np.array([columns, rows]) + 0.5)
