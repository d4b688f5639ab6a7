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
from .guard import Calibration, PredictorLimits
from .tolerance import Compared, Tolerance, at_pixels, even_weights, excess, rms


@dataclass(frozen=True)
class TrialTiles:
    """Tiles of one size that represent a scene, each as (band, row, column)."""

    ordinary: Floats
    """A tile of ordinary ground, on which every backend is tested."""
    is_valid: Mask
    """Which pixels of the ordinary tile can be predicted."""
    extremes: Sequence[Floats]
    """Tiles of the scene's extremes, on which int8 is calibrated."""
    is_required: Mask
    """For each band, whether a pixel needs it to be predicted."""


class Trial:
    """Compares backends with a `reference` backend, whose results count as right."""

    def __init__(
        self, ensemble: EnsembleGraph, tiles: TrialTiles, tolerance: Tolerance, reference: Backend
    ) -> None:
        self._ensemble = ensemble
        self._tiles = tiles
        self._tolerance = tolerance
        self._reference = reference
        footprint = ensemble.footprint
        height, width = tiles.is_valid.shape
        self._shape = footprint.batch or 1, *tiles.ordinary.shape
        top, left = footprint.margin
        zoom = footprint.zoom
        # If the output has finer pixels than the input, one is compared for each input pixel.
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
        """What int8 needs to run on the scene that the tiles represent."""
        ranges = self._ranges
        limits = PredictorLimits.of(self._tiles.extremes, self._tiles.is_required)
        allowed = self._expected.allowed
        return Calibration(ranges, limits, rms(even_weights(allowed) * allowed).tolist())

    @cached_property
    def _ranges(self) -> dict[str, ActivationRanges]:
        """The activation ranges of the tensors that int8 rounds.

        The means and spreads come from the ordinary tile, and the extremes from the other tiles.
        """
        graph = self._ensemble.graph
        core = self._ensemble.stages.core
        if core is None:
            return {}
        quantiser = Quantiser(core)
        wanted = [*graph.graph.output, *map(editing.floats, quantiser.watched_tensors)]
        with_activations = editing.extract(graph, editing.inputs(graph), wanted)
        session = Session(with_activations, self._ensemble.name, cores())
        ordinary = session(self._batch_of(self._tiles.ordinary))
        self._expected = self._compared(ordinary)  # The reference then needs no run of its own.
        typical = quantiser.observe(ordinary)
        del ordinary
        extremes = [
            quantiser.observe(session(self._batch_of(tile))) for tile in self._tiles.extremes
        ]
        return {
            name: ranges.with_extremes_of([tile[name] for tile in extremes])
            for name, ranges in typical.items()
        }

    @cached_property
    def _expected(self) -> Compared:
        """The reference backend's results on the ordinary tile."""
        return self._run(self._reference, {})

    def _run(self, backend: Backend, ranges: dict[str, ActivationRanges]) -> Compared:
        run = open_backend(self._ensemble, backend, ranges, self._shape, 1)
        return self._compared(run(self._batch_of(self._tiles.ordinary)))

    def _batch_of(self, tile: Floats) -> dict[str, Floats]:
        """Return the network's input: a batch that is filled with copies of one tile."""
        return {PREDICTORS: np.repeat(tile[None], self._shape[0], axis=0)}

    def _compared(self, outputs: Tensors) -> Compared:
        names = self._ensemble.footprint.channels
        return self._tolerance(at_pixels(outputs, names, self._is_compared))
