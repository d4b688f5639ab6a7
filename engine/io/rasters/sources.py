"""Sources of bands that are put together from others, without resampling."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

import numpy as np
from rasterio.windows import Window, union

from ...support.arrays import Floats, Mask
from .grid import Grid, overlap, relative, within
from .reading import BandSource


def read_around(grid: Grid, read: Callable[[Window], Floats], window: Window) -> Floats:
    """Read a window that may reach across the left or the right edge of a map of the world."""
    values = read(window)
    if grid.circles_the_earth:
        turn = round(grid.columns_per_turn or 0)
        for copy_left in (-turn, turn):
            copy = Window(copy_left, 0, turn, grid.height)
            if part := overlap(window, copy):
                values[within(part, window)] = read(relative(part, copy))
    return values


class Joined:
    """The bands of several sources on one grid, one after the other."""

    def __init__(self, sources: Sequence[BandSource]) -> None:
        self._sources = sources
        self.grid, self.count = sources[0].grid, sum(source.count for source in sources)

    def read(self, window: Window) -> Floats:
        return np.concatenate([source.read(window) for source in self._sources])


class Masked:
    """A source whose pixels are NaN wherever `is_masked` says so. It counts those pixels."""

    def __init__(self, source: BandSource, is_masked: Callable[[Window], Mask]) -> None:
        self._source = source
        self._is_masked = is_masked
        self.grid, self.count = source.grid, source.count
        self.pixels = 0
        """How many of the pixels that have been read had a value in the source."""
        self.masked_pixels = 0
        """How many of those were masked."""
        self._counting = threading.Lock()

    def read(self, window: Window) -> Floats:
        values = self._source.read(window)
        has_value = ~np.isnan(values).all(axis=0)
        is_masked = self._is_masked(window)
        with self._counting:
            self.pixels += int(np.count_nonzero(has_value))
            self.masked_pixels += int(np.count_nonzero(has_value & is_masked))
        np.copyto(values, np.nan, where=is_masked)
        return values


def _place(piece: Grid, whole: Grid) -> Window:
    """Return the window of `whole` that a piece with the same size of pixels covers."""
    left, top = map(round, ~whole.transform @ piece.transform @ (0, 0))
    return Window(left, top, piece.width, piece.height)


class Mosaic:
    """The pieces of one image, which have the same bands and lie on the same mesh of pixels."""

    def __init__(self, pieces: Sequence[BandSource]) -> None:
        first = pieces[0].grid
        places = [_place(piece.grid, first) for piece in pieces]
        whole = union(*places)
        self._pieces = [
            (piece, relative(place, whole)) for piece, place in zip(pieces, places, strict=True)
        ]
        self.grid, self.count = first.cropped(whole), pieces[0].count

    @staticmethod
    def fits(piece: BandSource, other: BandSource) -> bool:
        """Return whether two sources can be pieces of one mosaic."""
        place = piece.grid.cropped(_place(other.grid, piece.grid))
        return piece.count == other.count and place.difference(other.grid) is None

    def read(self, window: Window) -> Floats:
        values = np.full((self.count, window.height, window.width), np.nan, np.float32)
        for piece, place in self._pieces:
            if part := overlap(window, place):
                values[within(part, window)] = piece.read(relative(part, place))
        return values
