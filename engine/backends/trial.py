"""Try a backend on a few small tiles, and compare its results with those in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...models.graphs import editing
from ...models.graphs.quantisation import ActivationRanges, Quantiser
from ...models.graphs.sessions import Session, Tensors
from ...models.graphs.tensors import PREDICTORS
from ..support.arrays import Floats, Mask
from ..support.threads import cores
from .backend import Backend, open_backend
from .graph import EnsembleGraph
from .guard import Calibration, Limits
from .tolerance import Compared, Tolerance, at_pixels, even_weights, excess, rms


@dataclass(frozen=True)
class TrialTiles:
    """Tiles of one size that stand for a scene, each as (band, row, column)."""

    ordinary: Floats
    """Every backend is judged on this one."""
    is_valid: Mask
    """Which of its pixels are predicted."""
    extremes: Sequence[Floats]
    """int8 is calibrated on these."""
    is_required: Mask
    """The bands without which nothing is predicted."""


class Trial:
    def __init__(
        self, ensemble: EnsembleGraph, tiles: TrialTiles, tolerance: Tolerance, reference: Backend
    ) -> None:
        """`reference` is the backend whose results count as right."""
        self._ensemble, self._tiles = ensemble, tiles
        self._tolerance, self._reference = tolerance, reference
        footprint, (height, width) = ensemble.footprint, tiles.is_valid.shape
        self._shape = footprint.batch or 1, *tiles.ordinary.shape
        (top, left), zoom = footprint.margin, footprint.zoom
        # Of a network that gives finer pixels than it takes, one output pixel of each is compared.
        inside = tiles.is_valid[top : height - top, left : width - left]
        self._is_compared = np.zeros(np.multiply(inside.shape, zoom), bool)
        self._is_compared[::zoom, ::zoom] = inside

    def excess(self, backend: Backend) -> float:
        """Return the backend's deviation as a multiple of what is allowed."""
        if not self._is_compared.any():
            return math.inf
        ranges = self._ranges if backend.precision == "int8" else {}
        return excess(self._run(backend, ranges).values, self._expected)

    @property
    def calibration(self) -> Calibration:
        """What int8 needs to run on the scene that the tiles stand for."""
        ranges, limits = self._ranges, Limits.of(self._tiles.extremes, self._tiles.is_required)
        allowed = self._expected.allowed
        return Calibration(ranges, limits, rms(even_weights(allowed) * allowed).tolist())

    @cached_property
    def _ranges(self) -> dict[str, ActivationRanges]:
        graph, core = self._ensemble.graph, self._ensemble.stages.core
        if core is None:
            return {}
        quantiser = Quantiser(core)
        wanted = [*graph.graph.output, *map(editing.floats, quantiser.watched)]
        watching = editing.extract(graph, editing.inputs(graph), wanted)
        session = Session(watching, self._ensemble.name, cores())
        ordinary = session(self._fed(self._tiles.ordinary))
        self._expected = self._compared(ordinary)  # This saves the reference a run of its own.
        typical = quantiser.observe(ordinary)
        del ordinary
        extremes = [quantiser.observe(session(self._fed(tile))) for tile in self._tiles.extremes]
        return {
            name: own.with_extremes_of([tile[name] for tile in extremes])
            for name, own in typical.items()
        }

    @cached_property
    def _expected(self) -> Compared:
        return self._run(self._reference, {})

    def _run(self, backend: Backend, ranges: dict[str, ActivationRanges]) -> Compared:
        run = open_backend(self._ensemble, backend, ranges, self._shape, 1)
        return self._compared(run(self._fed(self._tiles.ordinary)))

    def _fed(self, tile: Floats) -> dict[str, Floats]:
        return {PREDICTORS: np.repeat(tile[None], self._shape[0], axis=0)}

    def _compared(self, outputs: Tensors) -> Compared:
        names = self._ensemble.footprint.channels
        return self._tolerance(at_pixels(outputs, names, self._is_compared))
