"""Try a way to run a network on samples of the very scene, against ONNX Runtime in float32."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ...models import graphs
from ...models.model import MEANS, PREDICTORS, VARIANCES
from ...models.quantisation import Quantiser, Seen
from ...models.sessions import Session
from ..arrays import Floats
from ..moments import merge_moments
from ..pipeline import cores
from ..prediction.ensemble import Network
from ..prediction.scene import Scene
from .runtime import Run
from .ways import REFERENCE, Way, open_way

SD_SHARE, SPREAD_SHARE = 0.05, 0.01
"""The allowed deviation: of the standard deviation, or without one, of the output's spread."""

_OPERATIONS = 5e10
"""About what one trial costs."""


class Trial:
    """int8 is calibrated on some of the samples, and every way is judged on the others."""

    def __init__(self, network: Network, scene: Scene, gpu: bool) -> None:
        self._network, self._members, self._gpu = network, scene.ensemble.members, gpu
        footprint = network.footprint
        side = int(np.clip(math.sqrt(_OPERATIONS / max(1, footprint.flops)) // 64 * 64, 192, 256))
        height, width = (footprint.fit(side + 2 * footprint.margin[axis], axis) for axis in (0, 1))
        self._shape = footprint.batch or 1, scene.source.count, height, width
        self.calibration, _ = scene.mosaic(height, width, 0)
        self.tile, valid = scene.mosaic(height, width, 1)
        top, left = footprint.margin
        self._valid = valid[top : height - top, left : width - left]

    def _fed(self, tile: Floats) -> dict[str, Floats]:
        return {PREDICTORS: np.repeat(tile[None], self._shape[0], axis=0)}

    @cached_property
    def seen(self) -> dict[str, Seen]:
        graph, core = self._network.graph, self._network.stages.core
        if core is None:
            return {}
        quantiser = Quantiser(core)
        watched = graphs.extract(
            graph, graphs.inputs(graph), list(map(graphs.floats, quantiser.watched))
        )
        return quantiser.observe(
            Session(watched, self._network.name, cores())(self._fed(self.calibration))
        )

    def _result(self, run: Run) -> tuple[Floats, Floats]:
        """The ensemble's means and standard deviations at the valid pixels, as (target, pixel)."""
        results, zoom = run(self._fed(self.tile)), self._network.footprint.zoom

        def members(name: str) -> Floats:
            values = results[name][0, :, ::zoom, ::zoom][:, self._valid]
            return np.array(np.split(values, self._members), float)

        variances = members(VARIANCES) if VARIANCES in results else None
        with np.errstate(invalid="ignore"):
            roles = ["mean"] if variances is None else ["mean", "sd"]
            layers = merge_moments(members(MEANS), variances, roles)
        return layers["mean"], layers.get("sd", layers["mean"][:0])

    @cached_property
    def _expected(self) -> tuple[Floats, Floats]:
        way = Way("CUDA", "float32") if self._gpu else REFERENCE
        return self._result(open_way(self._network, way, {}, self._shape, 1))

    def excess(self, way: Way) -> float:
        """The deviation as a multiple of what is allowed, for the target where that is worst."""
        if not self._valid.any():
            return math.inf
        seen = self.seen if way.precision == "int8" else {}
        means, sds = self._result(open_way(self._network, way, seen, self._shape, 1))
        expected, expected_sds = self._expected
        errors, allowed = _rms(means - expected), SPREAD_SHARE * expected.std(axis=1)
        errors[: len(sds)] = np.maximum(errors[: len(sds)], _rms(sds - expected_sds))
        allowed[: len(sds)] = SD_SHARE * _rms(expected_sds)
        worst = float(np.max(errors / np.maximum(allowed, 1e-30)))
        return math.inf if math.isnan(worst) else worst


def _rms(values: Floats) -> Floats:
    result: Floats = np.sqrt(np.square(values).mean(axis=1))
    return result
