"""The pair sum Σᵢ Σⱼ sᵢ sⱼ ρ(dᵢⱼ), in time near linear in the pixels.

It is the variance of a weighted sum of pixels, where s is weight times standard deviation
(Wadoux and Heuvelink 2023). On a grid it is a convolution, and so a sum over the spectrum.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from rasterio.windows import Window
from scipy import fft

from ....models.format.card import Correlation
from ...support.arrays import Floats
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
        size = tuple(2 * fft.next_fast_len(-(-side // 16) * 16, True) for side in values.shape)
        steps = tuple(float(f"{step * cell:.5g}") for step in self._steps)
        scale = float(values.max()) or 1.0
        spectrum = fft.rfft2((values / scale).astype(np.float32), size)
        kernel = _spectrum(self._function, size, steps)
        return scale**2 * float((kernel * (spectrum.real**2 + spectrum.imag**2)).sum(dtype=float))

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


@lru_cache(maxsize=48)
def _spectrum(
    function: tuple[float, tuple[tuple[float, float], ...]],
    size: tuple[int, int],
    steps: tuple[float, float],
) -> Floats:
    """With the factors that Parseval's theorem needs for half a spectrum.

    The function is even on both axes, so a cosine transform of a quarter of it gives its spectrum.
    """
    rows, columns = (np.arange(side // 2 + 1) for side in size)
    distances = np.sqrt((rows[:, None] * steps[1]) ** 2 + (columns * steps[0]) ** 2)
    quarter = fft.dctn(at(Correlation(function[0], list(function[1])), distances), 1)
    quarter[:, 1:-1] *= 2
    return np.concatenate([quarter, quarter[-2:0:-1]], dtype=np.float32) / (size[0] * size[1])
