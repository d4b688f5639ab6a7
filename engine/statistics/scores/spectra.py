"""Spectral coherence and effective resolution (Pfreundschuh et al. 2024)."""

from __future__ import annotations

import math

import numpy as np
from scipy.fft import dctn

from ...support.arrays import Floats
from .events import Undefined

SIDE = 32
RESOLVED = math.sqrt(0.5)


class Coherence:
    def __init__(self, pixel: float) -> None:
        self._sums = np.zeros((3, SIDE, SIDE))
        self._pixel, self.windows = pixel, 0

    def add(self, predicted: Floats, observed: Floats) -> None:
        """Of two maps, the squares of `SIDE` pixels that have no gap count."""
        rows, columns = (size // SIDE for size in observed.shape)
        p, y = (
            a[: rows * SIDE, : columns * SIDE].reshape(rows, SIDE, columns, SIDE).swapaxes(1, 2)
            for a in (predicted, observed)
        )
        whole = ~np.isnan(p + y).any(axis=(2, 3))
        if whole.any():
            p, y = (dctn(a[whole].astype(float), axes=(1, 2), norm="ortho") for a in (p, y))
            self._sums += [np.einsum("wij,wij->ij", a, b) for a, b in ((p, y), (p, p), (y, y))]
            self.windows += len(p)

    def curve(self) -> tuple[Floats, Floats]:
        """The scales, from the finest, and the coherence at each."""
        both, own, other = self._sums
        coherence = np.abs(both) / np.maximum(np.sqrt(own * other), 1e-300)
        rings = np.floor(np.hypot(*np.ogrid[:SIDE, :SIDE]) / 2 + 0.5).astype(int).ravel()
        numbers = np.arange(SIDE // 2 - 1, 0, -1)
        averages = np.bincount(rings, coherence.ravel()) / np.bincount(rings)
        return (SIDE - 1) / 2 * self._pixel / numbers, averages[numbers]

    def resolution(self) -> float | Undefined:
        """The smallest scale at which the coherence exceeds 1/√2."""
        if self.windows < 2:  # one square is coherent with anything
            return Undefined(f"fewer than two squares of {SIDE} × {SIDE} pixels are fully labelled")
        scales, coherence = self.curve()
        if not (above := np.flatnonzero(coherence > RESOLVED)).size:
            return Undefined(f"no scale up to {scales[-1]:.4g} is resolved")
        around = slice(max(0, above[0] - 1), above[0] + 1)
        return float(np.interp(RESOLVED, coherence[around], scales[around]))
