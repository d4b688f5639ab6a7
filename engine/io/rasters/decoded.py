"""The decoded chunks of the open rasters, which all threads share so that none is decoded twice.

GDAL's own cache cannot do that, because each thread has its own copy of a raster.
"""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from rasterio.windows import Window

from ....jobs.errors import Refusal
from .containers import open_dataset
from .grid import overlap, split, within

LEAST_BYTES, MOST_BYTES = 64 << 20, 352 << 20
"""The size of the cache, and the size to which it grows for rasters that ask for more."""

_LEAST_SIDE = 256
"""Smaller chunks are decoded several at a time, because each call to GDAL takes its time."""

_STRIP_PIXELS = 1 << 17
"""Strips are decoded in groups of about this many pixels."""

_HIGHEST_WINDOW = 1100
"""Very wide strips are cut so that a window of this height fits into the cache."""

_MOST_CHUNK_BYTES = 128 << 20
"""A chunk that is larger than this, such as a whole image in one strip, is read in squares."""

_Entry = Future[NDArray[Any]]


class _Cache:
    """Arrays by their keys. The one that has been unused for longest goes first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[tuple[Any, ...], tuple[_Entry, int]] = OrderedDict()
        self._bytes = 0
        self._wishes: dict[object, int] = {}

    def claim(self, key: tuple[Any, ...], size: int) -> tuple[_Entry, bool]:
        """Return a key's entry, and whether it is new. The caller must then give it its result."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0], False
            entry = _Entry()
            self._entries[key] = entry, size
            self._bytes += size
            capacity = min(max(LEAST_BYTES, sum(self._wishes.values())), MOST_BYTES)
            while self._bytes > capacity and len(self._entries) > 1:
                self._bytes -= self._entries.popitem(last=False)[1][1]
            return entry, True

    def wish(self, owner: object, size: int) -> None:
        with self._lock:
            self._wishes[owner] = size

    def forget(self, owner: object) -> None:
        """Drop the entries whose keys begin with this owner."""
        with self._lock:
            self._wishes.pop(owner, None)
            for key in [key for key in self._entries if key[0] is owner]:
                self._bytes -= self._entries.pop(key)[1]


_cache = _Cache()


def stored_chunk_shape(dataset: Any) -> tuple[int, int]:
    """Return the height and width of a file's chunks. A virtual raster has those of its sources."""
    if dataset.driver == "VRT" and len(dataset.files) > 1:
        with suppress(Refusal, IndexError), open_dataset(dataset.files[1]) as source:
            height, width = source.block_shapes[0]
            return height, width
    height, width = dataset.block_shapes[0]
    return height, width


class DecodedChunks:
    """Reads the windows of one raster through the shared cache."""

    def __init__(self, dataset: Any, read: Callable[[list[int], Window], NDArray[Any]]) -> None:
        """`read` returns some bands in a window, as the file stores them."""
        self._read = read
        self._whole = Window(0, 0, dataset.width, dataset.height)
        self._band_bytes = max(np.dtype(dtype).itemsize for dtype in dataset.dtypes)
        height, width = stored_chunk_shape(dataset)
        self.are_huge = height * width * self._band_bytes * dataset.count > _MOST_CHUNK_BYTES
        self._stored_shape = (4 * _LEAST_SIDE,) * 2 if self.are_huge else (height, width)

    def shape(self, bands: int) -> tuple[int, int]:
        """Return the height and the width of the chunks that are decoded at once."""
        height, width = self._stored_shape
        if height >= _LEAST_SIDE or width <= 4 * _LEAST_SIDE < self._whole.width / 2:
            return height * math.ceil(_LEAST_SIDE / height), width * math.ceil(_LEAST_SIDE / width)
        affordable = MOST_BYTES // (_HIGHEST_WINDOW * bands * self._band_bytes)
        width = min(width * math.ceil(_LEAST_SIDE / width), max(_LEAST_SIDE, affordable))
        rows = min(_LEAST_SIDE, max(1, _STRIP_PIXELS // width))
        return height * math.ceil((1 << rows.bit_length() - 1) / height), width

    def hold(self, bands: int, window_height: int) -> int:
        """Enlarge the cache for a row of windows of this height, which the next row overlaps.

        Return over how many columns it can hold such a row.
        """
        height, width = self.shape(bands)
        column_bytes = (math.ceil(window_height / height) + 1) * height * bands * self._band_bytes
        _cache.wish(self, column_bytes * (self._whole.width + width))
        return max(1, MOST_BYTES // column_bytes // width - 1) * width

    def read(self, bands: Sequence[int], window: Window, dtype: DTypeLike) -> NDArray[Any]:
        """Return some bands of one data type in a window inside the raster, cast to `dtype`."""
        height, width = self.shape(len(bands))
        values = np.empty((len(bands), window.height, window.width), dtype)
        in_other_threads = []
        for piece in split(window, width, height):
            left, top = piece.col_off // width * width, piece.row_off // height * height
            chunk: Window = overlap(Window(left, top, width, height), self._whole)
            size = len(bands) * chunk.width * chunk.height * self._band_bytes
            entry, is_new = _cache.claim((self, *bands, chunk), size)
            if is_new:
                try:
                    entry.set_result(self._read(list(bands), chunk))
                except BaseException as error:
                    entry.set_exception(error)
            if entry.done():
                values[within(piece, window)] = entry.result()[within(piece, chunk)]
            else:
                in_other_threads.append((piece, chunk, entry))
        for piece, chunk, entry in in_other_threads:
            values[within(piece, window)] = entry.result()[within(piece, chunk)]
        return values

    def close(self) -> None:
        _cache.forget(self)
