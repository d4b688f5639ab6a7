"""The squares in which an output is stored, and how pieces of any shape are gathered into them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from rasterio.windows import Window

from ...support.arrays import Floats
from .grid import overlap, relative, split, within

CHUNK = 256
"""The side of the squares in which a file is stored and compressed. GDAL calls them blocks."""


def split_from_corner(window: Window, width: int, height: int) -> Iterator[Window]:
    """Yield the pieces of a window, row by row, cut at steps from its own top left corner."""
    for piece in split(relative(window, window), width, height):
        left, top = window.col_off + piece.col_off, window.row_off + piece.row_off
        yield Window(left, top, piece.width, piece.height)


class ChunkGatherer:
    """Gathers pieces into the chunks of the window `whole`. No pixel may come twice."""

    def __init__(self, whole: Window) -> None:
        self._whole = whole
        self._unfinished: dict[Window, tuple[Floats, int]] = {}
        """For each partly filled chunk, its values and how many pixels are still to come."""

    def add(self, window: Window, values: Floats) -> Iterator[tuple[Window, Floats]]:
        """Take an array of (band, row, column), and yield the chunks that are now complete."""
        whole = self._whole
        for local in split(relative(window, whole), CHUNK, CHUNK):
            left, top = whole.col_off + local.col_off, whole.row_off + local.row_off
            piece = Window(left, top, local.width, local.height)
            square = Window(left - local.col_off % CHUNK, top - local.row_off % CHUNK, CHUNK, CHUNK)
            chunk: Window = overlap(square, whole)
            if piece == chunk:
                yield chunk, values[within(piece, window)]
                continue
            if chunk in self._unfinished:
                array, missing = self._unfinished.pop(chunk)
            else:
                array = np.full((len(values), chunk.height, chunk.width), np.nan, np.float32)
                missing = chunk.height * chunk.width
            array[within(piece, chunk)] = values[within(piece, window)]
            missing -= piece.height * piece.width
            if missing:
                self._unfinished[chunk] = array, missing
            else:
                yield chunk, array

    def rest(self) -> Iterator[tuple[Window, Floats]]:
        """Yield the chunks that are only partly filled. Their other pixels are NaN."""
        for chunk, (array, _) in self._unfinished.items():
            yield chunk, array
