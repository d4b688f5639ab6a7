"""Calculate the pair sum Σᵢ Σⱼ sᵢ sⱼ ρ(dᵢⱼ), in a time that is nearly linear in the pixels.

The pair sum is the variance of a weighted sum of pixels (Wadoux and Heuvelink 2023). Here s is a
pixel's weight times its standard deviation, and ρ(d) is the correlation of errors at a distance d.
On a grid the inner sum is a convolution, so the pair sum can be taken over the Fourier spectrum.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from rasterio.windows import Window
from scipy import fft

from ....models.format.card import Correlation
from ...support.arrays import Floats
from ..correlation.function import correlation_at

PIECE = 512
"""A zone is read in square pieces with this side, in pixels."""

_MOST_COARSE_SIDE = 1024
"""The coarse grid is made coarser until neither of its sides has more pixels than this."""


class PairSum:
    """Gathers the pair sum over a window of a raster, piece by piece.

    Pairs within one piece are summed exactly. Pairs between pieces are summed on a coarse grid, so
    that memory stays bounded. Those pairs are far apart, where the correlation changes slowly.
    """

    def __init__(
        self, correlation: Correlation, box: Window, pixel_size: tuple[float, float]
    ) -> None:
        """`pixel_size` is a pixel's width and height, in the unit of the correlation's ranges."""
        self._constant = correlation.constant
        self._parts = tuple(correlation.parts)
        self._pixel_size = pixel_size
        longer_side = max(box.width, box.height)
        self._factor = 1
        """The side of a pixel of the coarse grid, in pixels of the raster."""
        while self._factor < PIECE and longer_side > self._factor * _MOST_COARSE_SIDE:
            self._factor *= 2
        self._coarse: Floats | None = None
        """The sums of s on the coarse grid, or None if the window is a single piece."""
        if longer_side > PIECE:
            shape = math.ceil(box.height / self._factor), math.ceil(box.width / self._factor)
            self._coarse = np.zeros(shape)

    def _sum(self, values: Floats, factor: int) -> float:
        """Return the pair sum of an array whose pixels are `factor` raster pixels wide."""
        # The size is doubled so that no pair wraps around. The size and the pixel size are both
        # rounded, so that similar zones find their spectrum in the cache.
        size = tuple(
            2 * fft.next_fast_len(math.ceil(side / 16) * 16, True) for side in values.shape
        )
        pixel_size = tuple(float(f"{side * factor:.5g}") for side in self._pixel_size)
        scale = float(values.max()) or 1.0
        spectrum = fft.rfft2((values / scale).astype(np.float32), size)
        kernel = _correlation_spectrum(self._constant, self._parts, size, pixel_size)
        return scale**2 * float((kernel * (spectrum.real**2 + spectrum.imag**2)).sum(dtype=float))

    def add(self, piece: Window, values: Floats) -> float:
        """Add the values s of one piece, from any thread. Return its own share of the pair sum.

        The piece's offsets in the window are multiples of `PIECE`.
        """
        factor = self._factor
        if self._coarse is None:
            return self._sum(values, 1)
        coarse = values
        for axis in (0, 1):
            coarse = np.add.reduceat(coarse, range(0, coarse.shape[axis], factor), axis)
        top, left = piece.row_off // factor, piece.col_off // factor
        self._coarse[top : top + len(coarse), left : left + coarse.shape[1]] = coarse
        # The sum over the coarse grid will include this piece's pairs. Use the exact ones.
        return self._sum(values, 1) - self._sum(coarse, factor) if factor > 1 else 0

    def between_pieces(self) -> float:
        """Return the rest of the pair sum, once all pieces have been added."""
        return 0 if self._coarse is None else self._sum(self._coarse, self._factor)


@lru_cache(maxsize=48)
def _correlation_spectrum(
    constant: float,
    parts: tuple[tuple[float, float], ...],
    size: tuple[int, int],
    pixel_size: tuple[float, float],
) -> Floats:
    """Return the spectrum of a correlation function, laid out like the result of `rfft2`.

    That layout holds half of the spectrum. The result includes the factors that Parseval's theorem
    needs for such a half. The function is even on both axes, so a cosine transform of a quarter of
    it gives its spectrum.
    """
    rows, columns = (np.arange(side // 2 + 1) for side in size)
    distances = np.sqrt((rows[:, None] * pixel_size[1]) ** 2 + (columns * pixel_size[0]) ** 2)
    quarter = fft.dctn(correlation_at(Correlation(constant, list(parts)), distances), 1)
    quarter[:, 1:-1] *= 2
    return np.concatenate([quarter, quarter[-2:0:-1]], dtype=np.float32) / (size[0] * size[1])
