"""The pair sum Σᵢ Σⱼ sᵢ sⱼ ρ(dᵢⱼ), in time near linear in the pixels.

It is the variance of a weighted sum of pixels, where s is weight times standard deviation
(Wadoux and Heuvelink 2023). On a grid it is a convolution, and so a sum over the spectrum.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from rasterio.windows import Window
from scipy import fft

from ...models.card import Correlation
from ..arrays import Floats
from ..correlation.function import at

TILE = 512
_CELLS = 1024


class PairSum:
    """Sums over a box from its tiles.

    Pairs within a tile are exact. Pairs across tiles are summed over cells of several pixels, so
    that memory stays bounded; those are far apart, and there the correlation changes slowly.
    """

    def __init__(self, correlation: Correlation, box: Window, steps: tuple[float, float]) -> None:
        self._function = correlation.constant, tuple(correlation.parts)
        self._box, self._steps, self._total = box, steps, 0.0
        self._cell = 1
        while self._cell < TILE and max(box.width, box.height) > self._cell * _CELLS:
            self._cell *= 2
        shape = -(-box.height // self._cell), -(-box.width // self._cell)
        self._cells = np.zeros(shape) if max(box.width, box.height) > TILE else None

    def _sum(self, values: Floats, cell: int) -> float:
        size = tuple(fft.next_fast_len(-(-2 * side // 16) * 16, True) for side in values.shape)
        steps = tuple(float(f"{step * cell:.5g}") for step in self._steps)
        spectrum = fft.rfft2(values, size)
        kernel = _spectrum(self._function, size, steps)
        return float(np.vdot(spectrum, spectrum * kernel).real)

    def add(self, tile: Window, values: Floats) -> None:
        """`tile` is placed in the box, at multiples of `TILE`."""
        cell = self._cell
        if self._cells is None or cell > 1:
            self._total += self._sum(values, 1)
        if self._cells is not None:
            for axis in (0, 1):
                values = np.add.reduceat(values, range(0, values.shape[axis], cell), axis)
            top, left = tile.row_off // cell, tile.col_off // cell
            self._cells[top : top + len(values), left : left + values.shape[1]] = values
            self._total -= self._sum(values, cell) if cell > 1 else 0

    def total(self) -> float:
        return self._total + (0 if self._cells is None else self._sum(self._cells, self._cell))


@lru_cache(maxsize=32)
def _spectrum(
    function: tuple[float, tuple[tuple[float, float], ...]],
    size: tuple[int, int],
    steps: tuple[float, float],
) -> Floats:
    """With the factors that Parseval's theorem needs for half a spectrum."""
    rows, columns = (np.minimum(np.arange(side), side - np.arange(side)) for side in size)
    distances = np.hypot(rows[:, None] * steps[1], columns * steps[0])
    spectrum: Floats = fft.rfft2(
        at(Correlation(function[0], list(function[1])), distances)
    ).real.copy()
    spectrum[:, 1 : (size[1] + 1) // 2] *= 2
    return spectrum / (size[0] * size[1])
