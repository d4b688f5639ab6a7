"""Spectral coherence and effective resolution (Pfreundschuh et al. 2024).

The coherence says how well a map agrees with the labels at each spatial scale, from 0 to 1. The
effective resolution is the finest scale at which they agree well.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.fft import dctn

from ...support.arrays import Floats
from .events import Undefined

SIDE = 32
"""The spectra are taken over squares with this side, in pixels."""

RESOLVED = math.sqrt(0.5)
"""A scale counts as resolved if its coherence is higher than this."""


def _squares(values: Floats) -> Floats:
    """Cut a map into whole squares, and return them with the shape (row, column, y, x)."""
    rows, columns = (size // SIDE for size in values.shape)
    return values[: rows * SIDE, : columns * SIDE].reshape(rows, SIDE, columns, SIDE).swapaxes(1, 2)


class Coherence:
    """Gathers the spectra of a map and of its labels, from any number of windows."""

    def __init__(self, pixel: float) -> None:
        """`pixel` is the side of a pixel. The scales are given in the same unit."""
        self._pixel = pixel
        self._sums = np.zeros((3, SIDE, SIDE))
        """The cross spectrum, the map's power spectrum and the labels' power spectrum."""
        self.squares = 0
        """The number of squares that have been used so far."""

    def add(self, predicted: Floats, observed: Floats) -> None:
        """Add one window of the map and of the labels. Squares with a missing pixel are skipped."""
        x, y = _squares(predicted), _squares(observed)
        complete = ~np.isnan(x + y).any(axis=(2, 3))
        if complete.any():
            x, y = (dctn(a[complete].astype(float), axes=(1, 2), norm="ortho") for a in (x, y))
            self._sums += [np.einsum("wij,wij->ij", a, b) for a, b in ((x, y), (x, x), (y, y))]
            self.squares += len(x)

    def absorb(self, other: Coherence) -> None:
        """Add the spectra that have been gathered elsewhere."""
        self._sums += other._sums
        self.squares += other.squares

    def curve(self) -> tuple[Floats, Floats]:
        """Return the scales, from the finest to the coarsest, and the coherence at each."""
        cross, map_power, label_power = self._sums
        coherence = np.abs(cross) / np.maximum(np.sqrt(map_power * label_power), 1e-300)
        # The coherence is averaged over rings of about the same wavenumber.
        rings = np.floor(np.hypot(*np.ogrid[:SIDE, :SIDE]) / 2 + 0.5).astype(int).ravel()
        averages = np.bincount(rings, coherence.ravel()) / np.bincount(rings)
        wavenumbers = np.arange(SIDE // 2 - 1, 0, -1)
        return (SIDE - 1) / 2 * self._pixel / wavenumbers, averages[wavenumbers]

    def resolution(self) -> float | Undefined:
        """Return the effective resolution: the smallest scale with a coherence above 1/√2."""
        if self.squares < 2:  # The coherence of a single square is always 1.
            return Undefined(f"fewer than two squares of {SIDE} × {SIDE} pixels are fully labelled")
        scales, coherence = self.curve()
        resolved = np.flatnonzero(coherence > RESOLVED)
        if not resolved.size:
            return Undefined(f"the map resolves no detail at any scale up to {scales[-1]:.4g}")
        crossing = slice(max(0, resolved[0] - 1), resolved[0] + 1)
        return float(np.interp(RESOLVED, coherence[crossing], scales[crossing]))
