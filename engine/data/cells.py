"""Labels that are larger than a pixel, such as plots and the pixels of a coarser raster.

Such a label says nothing about the single pixels in it, so it cannot test their error bars. The map
is therefore made for cells of the labels' size. A cell is a square of pixels. The network still
sees the pixels, and its outputs are averaged over each label in training, and over each cell later.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..io.rasters.pixel_sizes import PixelSize, true_pixel_size
from ..support.arrays import Integers, Mask
from ..support.feedback import Feedback
from .cutting import SceneReading
from .labels.truth import Truth
from .pairing import Located

_LEAST_SIDE = 1.95
"""Labels count as large if they are about twice as wide as a pixel, or more."""

_MOST_SIDE = 8
"""A cell is at most this many pixels wide. Finer scenes are averaged to larger pixels first."""

_MEASURED_SCENES = 20


def _label_side(truth: Truth, scenes: Sequence[Located], size: PixelSize | None) -> float:
    """Return the usual side of a label, in pixels of this size."""
    sides = []
    for index, scene in enumerate(scenes):
        if (side := truth.side_on(index, scene.grid)) is not None:
            own = true_pixel_size(scene.grid)
            if size and size.is_true and own:
                side *= math.sqrt(math.prod(own) / math.prod(size.sides))
            sides.append(side)
        if len(sides) == _MEASURED_SCENES:
            break
    return float(np.median(sides)) if sides else 0


def with_cells(
    reading: SceneReading,
    truth: Truth,
    scenes: Sequence[Located],
    keeps_pixels: bool,
    feedback: Feedback,
) -> SceneReading:
    """Return the reading with the cell that suits the labels, unless the job `keeps_pixels`."""
    size = reading.pixel_size
    side = _label_side(truth, scenes, size)
    if side < _LEAST_SIDE:
        return reading
    if keeps_pixels:
        feedback.warning(
            f"The labels are about {side:.0f} pixels wide, so the error bars describe the average "
            "over such an area. The errors of single pixels are larger, and no label tests them. "
            "Leave RESOLUTION empty to get a map at the labels' own size."
        )
        return reading
    cell = round(side / math.ceil(round(side) / _MOST_SIDE))
    if size and round(side) > _MOST_SIDE:
        factor = round(side) / cell
        size = replace(size, sides=(size.sides[0] * factor, size.sides[1] * factor))
    elif not size:  # Without a CRS, a scene cannot be resampled.
        cell = min(round(side), 2 * _MOST_SIDE)
    width = f"{cell * size.sides[0]:.4g} m" if size else f"{cell} of the scene's pixels"
    feedback.info(
        f"The labels are larger than the pixels. So the map will have pixels of {width}, for "
        "which the labels can test the error bars. The network still learns from finer pixels."
    )
    return replace(reading, pixel_size=size, cell=cell)


@dataclass(frozen=True)
class LabelRows:
    """Some labels of a batch, as the rows of a table. A large label's pixels share one row."""

    pixels: Integers
    """The labelled pixels, counted through the whole batch, in the order of their rows."""
    sizes: Integers
    """The number of pixels in each row."""

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def middles(self) -> Integers:
        """One pixel of each row, about halfway down its label."""
        middles: Integers = self.pixels[np.cumsum(self.sizes) - (self.sizes + 1) // 2]
        return middles

    def where(self, is_kept: Mask) -> LabelRows:
        """Return only these rows."""
        return LabelRows(self.pixels[is_kept.repeat(self.sizes)], self.sizes[is_kept])

    def at_middles(self, part: NDArray[Any]) -> NDArray[Any]:
        """Return one value for each row, from a part of the batch such as its folds."""
        return part.reshape(-1, *part.shape[3:])[self.middles]

    def means(self, part: NDArray[Any]) -> NDArray[Any]:
        """Return each row's mean of an array of (crop, row, column, channel), leaving out NaN."""
        values = part.reshape(-1, part.shape[-1]).take(self.pixels, axis=0)
        if len(values) == len(self):
            return values
        starts = np.cumsum(self.sizes) - self.sizes
        counts = np.add.reduceat(~np.isnan(values), starts, dtype=np.int64)
        with np.errstate(invalid="ignore"):
            means = np.add.reduceat(np.nan_to_num(values), starts, dtype=float) / counts
        return np.asarray(means, np.float32)
