"""Recognise the border of an image that is 0 in every band, although no tag says that 0 is nodata.

Swath edges and clipped exports look like that. Dry ground in a stack of rain fields is 0 in every
band too, and must be kept. A border differs from it in three ways: its outline is simple, the image
jumps from 0 to ordinary values there, and elsewhere some band never comes near 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from rasterio.windows import Window

from ...support.arrays import Floats, Mask
from ..assumptions import current_assumptions
from .grid import Grid, grown, overlap, sample_windows, within

_LARGEST_REAL_PATCH = 32
"""A patch of zeros inside the image is real, like a black shadow, if it has no more pixels."""

_MOST_SHORE_SHARE = 0.6
"""In an image with a border, at most this share of the other pixels lies beside a zero."""

_LEAST_DARKNESS_RATIO = 1 / 6
"""A band stays away from 0 if its 1st percentile is at least this share of its 25th."""

_SHORE_PERCENTILE = 20
"""Values fade out towards the zeros if their median beside them is below this percentile."""


def _beside(mask: Mask) -> Mask:
    """Return the pixels that are not in the mask, but share a side with one that is."""
    padded = np.pad(mask, 1)
    beside: Mask = padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
    return beside & ~mask


def _on_edge(window: Window, grid: Grid) -> Mask:
    """Return which pixels of a window lie in the grid's outermost rows and columns."""
    (top, bottom), (left, right) = window.toranges()
    rows = np.isin(np.arange(top, bottom), (0, grid.height - 1))
    columns = np.isin(np.arange(left, right), (0, grid.width - 1))
    return rows[:, None] | columns


class ZeroBorder:
    """Finds out whether an image has a border of zeros, and makes that border missing."""

    def __init__(
        self, read: Callable[[Window], Floats], grid: Grid, name: str, holds_counts: bool
    ) -> None:
        """`read` returns the image's bands in a window.

        `holds_counts` says that they are whole numbers, as a sensor gives them.
        """
        self._read = read
        self._grid = grid
        self._name = name
        self._holds_counts = holds_counts
        self._assumptions = current_assumptions()

    def blank(self, values: Floats, window: Window, stored_zero: float = 0) -> None:
        """Set the border to NaN in `values`, which are some of the image's bands in the window.

        `stored_zero` is the value that a stored 0 has in the first of these bands.
        """
        if (values[0] == stored_zero).any() and self._exists:
            inside = overlap(window, self._grid.window)
            np.copyto(values[within(inside, window)], np.nan, where=self._mask(inside))

    def _mask(self, window: Window) -> Mask:
        """Return the window's pixels that belong to the border, or to a large hole of zeros."""
        from scipy import ndimage

        # With this margin a small patch is seen whole, so the result is the same in any window.
        around = overlap(grown(window, _LARGEST_REAL_PATCH), self._grid.window)
        patches, _ = ndimage.label(~self._read(around).any(axis=0))
        is_missing = np.bincount(patches.ravel()) > _LARGEST_REAL_PATCH
        is_missing[patches[_on_edge(around, self._grid)]] = True
        is_missing[0] = False  # This label stands for the pixels that are not zero.
        mask: Mask = is_missing[patches[within(window, around)]]
        return mask

    @cached_property
    def _exists(self) -> bool:
        windows = sample_windows(self._grid)
        squares = [self._read(window) for window in windows]
        zeros = [np.asarray(~square.any(axis=0)) for square in squares]
        reaches_edge = any(
            (zero & _on_edge(window, self._grid)).any()
            for zero, window in zip(zeros, windows, strict=True)
        )
        if not reaches_edge or not self._is_like_a_border(squares, zeros):
            return False
        self._assumptions.say(
            f"The border of {self._name} is 0 in every band, so it is treated as missing. "
            "If these zeros are real, set NODATA to a number that does not occur.",
            as_warning=True,
        )
        return True

    def _is_like_a_border(self, squares: Sequence[Floats], zeros: Sequence[Mask]) -> bool:
        """Return whether the pixels that are 0 in all bands are unlike the rest of the squares."""
        shores = [_beside(zero) for zero in zeros]
        # A simple outline is no longer than the perimeters of the squares that it crosses.
        perimeters = sum(2 * sum(shore.shape) for shore in shores if shore.any())
        image = np.concatenate([s[:, ~zero] for s, zero in zip(squares, zeros, strict=True)], 1)
        shore = np.concatenate([s[:, near] for s, near in zip(squares, shores, strict=True)], 1)
        if shore.shape[1] > min(perimeters, _MOST_SHORE_SHARE * image.shape[1]):
            return False
        may_be_dark = self._holds_counts and len(image) >= 3
        for band, band_on_shore in zip(np.abs(image), np.abs(shore), strict=True):
            known = band[~np.isnan(band)]
            if not known.size or (known == 1).all():  # A band of 0 and 1 is a mask.
                continue
            darkest, low, quartile = np.percentile(known, (1, _SHORE_PERCENTILE, 25))
            stays_away = darkest > (0 if may_be_dark else _LEAST_DARKNESS_RATIO * quartile)
            fades_out = 2 * np.count_nonzero(band_on_shore < low) > len(band_on_shore)
            if stays_away and not fades_out:
                return True
        return False
