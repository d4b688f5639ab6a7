"""Try a way to run a network on samples of the very scene, against ONNX Runtime in float32."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ...models import graphs
from ...models.model import MEANS, PREDICTORS, VARIANCES
from ...models.quantisation import Quantiser, Seen
from ...models.sessions import Session, Tensors
from ..arrays import Floats
from ..moments import merge_moments
from ..pipeline import cores
from ..prediction.ensemble import Network
from ..prediction.scene import Scene
from ..prediction.survey import Survey
from .guard import Calibration, Limits
from .ways import REFERENCE, Way, open_way

SD_SHARE, SPREAD_SHARE = 0.05, 0.01
"""The allowed deviation: of the standard deviation, or without one, of the output's spread."""

_SCENE_SHARE, _SMALLEST_SIDE, _LARGEST_SIDE = 0.02, 192, 256
"""A trial's tile holds this share of the scene's pixels, within these sides."""


class Trial:
    """int8 is calibrated on the scene's extremes, and every way is judged on ordinary
    ground. The share `spared` of the ground may be left to the guard."""

    def __init__(self, network: Network, scene: Scene, gpu: bool, spared: float) -> None:
        self._network, self._scene, self._gpu = network, scene, gpu
        self._members, footprint = scene.ensemble.members, network.footprint
        pixels = _SCENE_SHARE * scene.grid.width * scene.grid.height
        side = int(np.clip(math.sqrt(pixels) // 64 * 64, _SMALLEST_SIDE, _LARGEST_SIDE))
        height, width = (footprint.fit(side + 2 * footprint.margin[axis], axis) for axis in (0, 1))
        self._shape = footprint.batch or 1, scene.source.count, height, width
        self.survey = Survey(scene, height, width, spared)
        self.tile, valid = self.survey.ordinary()
        top, left = footprint.margin
        self._valid = valid[top : height - top, left : width - left]

    @cached_property
    def _calibration_tiles(self) -> list[Floats]:
        return [*self.survey.extremes(2), self.survey.expanses()]

    @property
    def calibration(self) -> Calibration:
        limits = Limits.of(self._calibration_tiles, self._scene.required)
        return Calibration(self.seen, limits, self._allowed(self._even_weights).tolist())

    def _fed(self, tile: Floats) -> dict[str, Floats]:
        return {PREDICTORS: np.repeat(tile[None], self._shape[0], axis=0)}

    @cached_property
    def seen(self) -> dict[str, Seen]:
        graph, core = self._network.graph, self._network.stages.core
        if core is None:
            return {}
        quantiser = Quantiser(core)
        watched = [*graph.graph.output, *map(graphs.floats, quantiser.watched)]
        session = Session(
            graphs.extract(graph, graphs.inputs(graph), watched), self._network.name, cores()
        )
        ordinary = session(self._fed(self.tile))
        self._expected = self._moments(ordinary)  # This saves the reference a run of its own.
        typical = quantiser.observe(ordinary)
        del ordinary
        extremes = [quantiser.observe(session(self._fed(tile))) for tile in self._calibration_tiles]
        return {
            name: own.with_extremes_of([tile[name] for tile in extremes])
            for name, own in typical.items()
        }

    def _moments(self, results: Tensors) -> tuple[Floats, Floats]:
        """The ensemble's means and standard deviations at the valid pixels, as (target, pixel)."""
        zoom = self._network.footprint.zoom

        def members(name: str) -> Floats:
            values = results[name][0, :, ::zoom, ::zoom][:, self._valid]
            return np.array(np.split(values, self._members), float)

        variances = members(VARIANCES) if VARIANCES in results else None
        with np.errstate(invalid="ignore"):
            roles = ["mean"] if variances is None else ["mean", "sd"]
            layers = merge_moments(members(MEANS), variances, roles)
        return layers["mean"], layers.get("sd", layers["mean"][:0])

    def _run(self, way: Way, seen: dict[str, Seen]) -> tuple[Floats, Floats]:
        run = open_way(self._network, way, seen, self._shape, 1)
        return self._moments(run(self._fed(self.tile)))

    @cached_property
    def _expected(self) -> tuple[Floats, Floats]:
        way = Way("CUDA", "float32") if self._gpu else REFERENCE
        return self._run(way, {})

    @cached_property
    def _even_weights(self) -> Floats:
        """Weights for the pixels, as (target, pixel), that cap the few largest standard deviations.

        A huge one, as under a cloud, must not excuse errors everywhere else.
        """
        means, sds = self._expected
        weights, cap = np.ones_like(means), 2 * np.percentile(sds, 90, axis=1)[:, None]
        np.divide(cap, sds, out=weights[: len(sds)], where=(sds > cap) & (cap > 0))
        return weights

    def _allowed(self, weights: Floats) -> Floats:
        """Return the deviation that each target may have, in its units."""
        means, sds = self._expected
        allowed: Floats = SPREAD_SHARE * means.std(axis=1)
        allowed[: len(sds)] = SD_SHARE * _rms(weights[: len(sds)] * sds)
        return allowed

    def excess(self, way: Way) -> float:
        """The deviation as a multiple of what is allowed, for the target where that is worst."""
        if not self._valid.any():
            return math.inf
        means, sds = self._run(way, self.seen if way.precision == "int8" else {})
        expected, expected_sds = self._expected
        multiples = []
        for weights in (np.ones_like(means), self._even_weights):
            errors, sd_errors = _rms(weights * (means - expected)), sds - expected_sds
            errors[: len(sds)] = np.maximum(
                errors[: len(sds)], _rms(weights[: len(sds)] * sd_errors)
            )
            multiples.append(errors / np.maximum(self._allowed(weights), 1e-30))
        worst = float(np.max(multiples))
        return math.inf if math.isnan(worst) else worst


def _rms(values: Floats) -> Floats:
    result: Floats = np.sqrt(np.square(values).mean(axis=1))
    return result
