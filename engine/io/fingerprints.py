"""Hashes of a scene's pixels, which are the same for every copy of the scene."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from ..support.names import file_name
from .rasters.grid import Grid, overlap, split
from .rasters.reading import Raster

_DIGITS = 16

_WHOLE_VALUES = 4 << 20
"""A scene with at most this many values, counting all bands, is hashed whole."""

_SQUARE_SIDE = 64
_DIAGONAL = [(0.2, 0.2), (0.5, 0.5), (0.8, 0.8)]
"""The corners of the squares that are always hashed, as shares of the scene's width and height."""

_FURTHER = [(x, y) for x in (0.05, 0.35, 0.65, 0.95) for y in (0.05, 0.35, 0.65, 0.95)]
"""The corners of further squares, which are hashed while a band has been blank in all so far."""

_SEARCH_SIDE = 256
_MOST_SEARCHED_SQUARES = 4096


def short_hash(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


def first_band_fingerprint(raster: Raster) -> str:
    """Return a hash of three squares of band 1. Layers from every release carry this one."""
    digest = hashlib.sha256()
    for corner in _DIAGONAL:
        digest.update(raster.stored(1, _square(raster.grid, *corner)))
    return digest.hexdigest()[:_DIGITS]


def fingerprint(raster: Raster) -> str:
    """Return a hash of all the bands: of a small scene whole, and of some squares of a large one.

    Blank squares do not tell scenes apart, so more are read until one shows something.
    """
    grid = raster.grid
    digest = hashlib.sha256()
    has_detail = np.zeros(raster.dataset.count, bool)

    def add(window: Window) -> None:
        for index, values in enumerate(_stored_bands(raster, window)):
            digest.update(values.data)
            has_detail[index] |= not _is_blank(values)

    if grid.width * grid.height * len(has_detail) <= _WHOLE_VALUES:
        add(grid.window)
        return digest.hexdigest()[:_DIGITS]
    for corner in _DIAGONAL:
        add(_square(grid, *corner))
    for corner in _FURTHER:
        if not has_detail.all():
            add(_square(grid, *corner))
    for window in islice(split(grid.window, _SEARCH_SIDE, _SEARCH_SIDE), _MOST_SEARCHED_SQUARES):
        if has_detail.any():
            break
        add(window)
    if not has_detail.any():
        digest.update(file_name(raster.path).encode(errors="replace"))
    return digest.hexdigest()[:_DIGITS]


def _square(grid: Grid, x: float, y: float) -> Window:
    """Return the square whose corner lies at these shares of the grid's width and height."""
    square = Window(int(grid.width * x), int(grid.height * y), _SQUARE_SIDE, _SQUARE_SIDE)
    return overlap(square, grid.window)


def _stored_bands(raster: Raster, window: Window) -> Iterator[NDArray[Any]]:
    """Yield a window of each band as the file stores it. One read takes bands of one type only."""
    dtypes = dict(enumerate(raster.dataset.dtypes, 1))
    for _, bands in groupby(dtypes, dtypes.get):
        yield from raster.stored(list(bands), window)


def _is_blank(values: NDArray[Any]) -> bool:
    """Return whether all the values are the same, or all are NaN."""
    return bool((values == values.flat[0]).all() or np.isnan(values).all())
