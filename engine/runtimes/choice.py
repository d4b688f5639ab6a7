"""Choose the device, the runtime and the precision for a job.

`auto` takes the fastest way whose result, on samples of this very scene, stays within 5 % of the
predicted standard deviation of what ONNX Runtime gives in float32.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...jobs.errors import Refusal
from ...models.errors import ModelError
from ...models.model import MEANS, PREDICTORS, VARIANCES
from ...models.sessions import Session
from ..arrays import Floats, Mask
from ..feedback import Feedback
from ..gpu import on_gpu
from ..moments import merge_moments
from ..pipeline import cores
from ..prediction.ensemble import Network
from ..prediction.plan import Plan
from ..prediction.scene import SAMPLE_SIDE, Scene
from . import cuda, openvino
from .runtime import Run, Runtime

SD_SHARE, SPREAD_SHARE = 0.05, 0.01
"""The allowed deviation: of the standard deviation, or without one, of the output's spread."""

SMALL_JOB = 1e11
"""Below this many operations, compiling and checking would take longer than they save."""

_SAMPLE_OPERATIONS = 6e10
_WORKING_BYTES = 1 << 30


@dataclass(frozen=True)
class Way:
    library: str
    precision: str

    def __str__(self) -> str:
        device = "GPU" if self.library == "CUDA" else "CPU"
        return f"the {device} with {self.library}, in {self.precision}"


REFERENCE = Way("ONNX Runtime", "float32")


def _open(network: Network, way: Way, shape: Sequence[int], workers: int) -> Run:
    if way.library == "CUDA":
        return cuda.open_session(network.graph, network.name, way.precision)
    if way.library == "OpenVINO":
        return openvino.compile_network(
            network.graph, network.name, shape, way.precision, workers, cores()
        )
    return Session(network.graph, network.name, max(1, cores() // workers))


_open_for_job = lru_cache(maxsize=1)(_open)
"""A batch of scenes of one size compiles once."""


def release() -> None:
    """Give back the memory of the runtime that is kept for the next scene."""
    _open_for_job.cache_clear()


def _ways(gpu: bool, precision: str, small: bool) -> Iterator[Way]:
    """The fastest first. The last is taken if no other passes."""
    if gpu:
        library, able = "CUDA", ["float16", "float32"]
    elif small and precision in ("auto", "float32"):
        library, able = REFERENCE.library, ["float32"]
    else:
        library, able = "OpenVINO", openvino.precisions()
    if precision not in ("auto", "float32"):
        if precision not in able:
            raise Refusal(
                f"This {'GPU' if gpu else 'processor'} does not compute in {precision}; "
                "set PRECISION to auto."
            )
        yield Way(library, precision)
        return
    yield from (
        Way(library, p) for p in able if p == "float32" or (precision == "auto" and not small)
    )
    if library == "OpenVINO":
        yield REFERENCE


class _Trial:
    """Sample tiles, and the members' float32 results for them."""

    def __init__(self, network: Network, scene: Scene, gpu: bool) -> None:
        self._network, self._members = network, scene.ensemble.members
        footprint = network.footprint
        size = [footprint.fit(SAMPLE_SIDE + 2 * footprint.margin[axis], axis) for axis in (0, 1)]
        count = max(2, int(_SAMPLE_OPERATIONS / (math.prod(size) * max(1, footprint.flops))))
        self.tiles: list[tuple[Floats, Mask]] = scene.sample_tiles(size[0], size[1], count)
        self._shape = footprint.batch or 1, scene.source.count, *size
        self._expected = self._results(Way("CUDA", "float32") if gpu else REFERENCE)

    def _results(self, way: Way) -> dict[str, Floats]:
        """Each output at the valid pixels, as (member, target, pixel)."""
        if not self.tiles:
            return {}
        run, footprint = _open(self._network, way, self._shape, 1), self._network.footprint
        (top, left), zoom = footprint.margin, footprint.zoom
        found: dict[str, list[Floats]] = {
            o: [] for o in (MEANS, VARIANCES) if o in footprint.channels
        }
        for fed, valid in self.tiles:
            results = run({PREDICTORS: np.repeat(fed[None], self._shape[0], axis=0)})
            kept = valid[top : len(valid) - top, left : valid.shape[1] - left]
            for output, parts in found.items():
                parts.append(results[output][0, :, ::zoom, ::zoom][:, kept].astype(np.float64))
        joined = {output: np.concatenate(parts, axis=1) for output, parts in found.items()}
        return {o: a.reshape(self._members, len(a) // self._members, -1) for o, a in joined.items()}

    def excess(self, way: Way) -> float:
        """The deviation as a multiple of what is allowed, for the target where that is worst."""
        if not self.tiles or not self._expected[MEANS].size:
            return math.inf
        (means, sds), (expected, expected_sds) = map(_merged, (self._results(way), self._expected))

        def rms(values: Floats) -> Floats:
            result: Floats = np.sqrt(np.square(values).mean(axis=1))
            return result

        count = len(sds)
        errors, allowed = rms(means - expected), SPREAD_SHARE * expected.std(axis=1)
        errors[:count] = np.maximum(errors[:count], rms(sds - expected_sds))
        allowed[:count] = SD_SHARE * rms(expected_sds)
        worst = float(np.max(errors / np.maximum(allowed, 1e-30)))
        return math.inf if math.isnan(worst) else worst


def _merged(results: dict[str, Floats]) -> tuple[Floats, Floats]:
    """The ensemble's means and standard deviations, as (target, pixel)."""
    if VARIANCES not in results:
        mean = merge_moments(results[MEANS], None, ["mean"])["mean"]
        return mean, mean[:0]
    with np.errstate(invalid="ignore"):
        layers = merge_moments(results[MEANS], results[VARIANCES], ["mean", "sd"])
    return layers["mean"], layers["sd"]


def _choose(ways: list[Way], network: Network, scene: Scene, feedback: Feedback) -> Way:
    if len(ways) == 1:
        return ways[0]
    trial = _Trial(network, scene, ways[0].library == "CUDA")
    for way in ways[:-1]:
        try:
            excess = trial.excess(way)
        except ModelError:
            feedback.info(f"This model does not run on {way}.")
            continue
        verdict = "passes" if excess <= 1 else "is passed over"
        feedback.info(
            f"On samples, {way.library} in {way.precision} deviates by {excess:.0%} of what is "
            f"allowed, and {verdict}."
        )
        if excess <= 1:
            return way
    return ways[-1]


def choose_runtime(
    network: Network, scene: Scene, plan: Plan, device: str, precision: str, feedback: Feedback
) -> Runtime:
    """The choice rests on the whole scene, so a part of it gets the values of a full run."""
    footprint, pixels = network.footprint, math.prod(plan.tile)
    tiles = math.prod(len(axis) for axis in plan.axes)
    gpu = on_gpu(device, cuda.obstacle, feedback)
    ways = list(_ways(gpu, precision, footprint.flops * pixels * tiles < SMALL_JOB))
    way = _choose(ways, network, scene, feedback)
    if gpu:
        workers, batch = (
            2,
            footprint.batch or max(1, min(tiles, 8, int(4e8 / footprint.peak / pixels))),
        )
    else:
        # A tile per core is fastest, where the memory allows; else the cores share each tile.
        room = max(1, int(_WORKING_BYTES / (12 * footprint.peak * pixels * (footprint.batch or 1))))
        workers = max(n for n in range(1, min(room, tiles, cores()) + 1) if cores() % n == 0)
        batch = footprint.batch or 1
    shape = batch, scene.source.count, *plan.tile
    run = _open_for_job(network, way, shape if way.library == "OpenVINO" else (), workers)
    return Runtime(run, str(way), workers, max(1, cores() // 2), batch)
