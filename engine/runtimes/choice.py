"""Choose the device, the runtime and the precision for a job.

`auto` takes the fastest way whose result, on samples of this very scene, stays within 5 % of the
predicted standard deviation of what ONNX Runtime gives in float32.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial

import msgspec
import numpy as np
import psutil

from ...jobs.errors import Refusal
from ...models.errors import ModelError
from ..cache import cache_folder
from ..feedback import Feedback
from ..gpu import on_gpu
from ..pipeline import cores
from ..prediction.ensemble import Network
from ..prediction.plan import Plan
from ..prediction.scene import Scene
from . import cuda, openvino
from .guard import Calibration, Guarded
from .runtime import Run, Runtime
from .trial import Trial
from .ways import REFERENCE, Way, open_way

SMALL_JOB, LARGE_JOB = 1.5e11, 5e11
"""In operations: from where compiling, and from where int8, saves more time than trying it takes."""

_FEW_OUTLIERS, _MANY_OUTLIERS = 0.005, 0.05
"""The shares of the ground that int8's calibration may leave out: at first, and if that fails."""

_MOST_SAMPLES_REDONE = 0.2
"""Outliers that lie in more of the samples than this are too scattered to be worth redoing."""

_INT8_WAYS = [
    Way("OpenVINO", "int8", 0.015, _FEW_OUTLIERS),
    Way("OpenVINO", "int8", 0.08, _FEW_OUTLIERS),
    Way("OpenVINO", "int8", 0.12, _FEW_OUTLIERS),
    Way("OpenVINO", "int8", 0.12, _MANY_OUTLIERS),
    Way("OpenVINO", "int8", 0.3, _FEW_OUTLIERS),
]
"""Each leaves more to float than the one before it. bfloat16 is faster than the last."""

_BYTES_PER_CORE, _MEMORY_SHARE = 512 << 20, 1 / 7
"""The most that the tiles in the network may take: for each core, and of the machine's memory."""


class Choice(msgspec.Struct, frozen=True):
    way: Way
    calibration: Calibration | None = None
    lines: list[str] = []
    """What the log says of the trials."""

    def __str__(self) -> str:
        return f"the {'GPU' if self.way.library == 'CUDA' else 'CPU'}, with {self.way}"


def _candidates(gpu: bool, precision: str, operations: float) -> list[Way]:
    """The fastest first. The last is taken if no other passes."""
    if operations < SMALL_JOB and precision in ("auto", "float32"):
        return [Way("CUDA", "float32") if gpu else REFERENCE]
    library, able = ("CUDA", ["float16", "float32"]) if gpu else ("OpenVINO", openvino.precisions())
    if precision not in ("auto", "float32", *able):
        raise Refusal(
            f"This {'GPU' if gpu else 'processor'} does not compute in {precision}; "
            "set PRECISION to auto."
        )
    ways: list[Way] = []
    for each in able:
        if each == precision or (
            precision == "auto" and (each != "int8" or operations >= LARGE_JOB)
        ):
            if each == "int8":
                count = len(_INT8_WAYS) - 1 if "bfloat16" in able else len(_INT8_WAYS)
                ways += _INT8_WAYS[: 1 if precision == "int8" else count]
            else:
                ways.append(Way(library, each))
    return ways + [REFERENCE] * (not gpu and precision in ("auto", "float32"))


def _judge(ways: Sequence[Way], network: Network, scene: Scene, gpu: bool) -> Choice:
    trial_for, lines = cache(partial(Trial, network, scene, gpu)), []

    def passes(way: Way) -> bool:
        trial = trial_for(way.spared or _FEW_OUTLIERS)
        if way.spared == _MANY_OUTLIERS:
            before = trial_for(_FEW_OUTLIERS).survey.spared_samples
            if not before < trial.survey.spared_samples <= _MOST_SAMPLES_REDONE:
                return False
        try:
            excess = trial.excess(way)
        except ModelError:
            lines.append(f"This model does not run with {way}.")
            return False
        samples = "samples without their extremes" if way.spared == _MANY_OUTLIERS else "samples"
        lines.append(f"On {samples}, {way} deviates by {excess:.0%} of what is allowed.")
        return excess <= 1

    way = next(filter(passes, ways[:-1]), ways[-1])
    if way.precision != "int8":
        return Choice(way, None, lines)
    return Choice(way, trial_for(way.spared).calibration, lines)


def choose(
    network: Network, scene: Scene, plan: Plan, device: str, precision: str, feedback: Feedback
) -> Choice:
    """It rests on the whole scene, so a part of that gets the values of a full run."""
    gpu = on_gpu(device, cuda.obstacle, feedback)
    ways = _candidates(gpu, precision, network.footprint.flops * math.prod(plan.tile) * plan.count)
    if len(ways) == 1 and precision != "int8":
        return Choice(ways[0])
    if not scene.samples:  # nothing to judge on, or to calibrate on
        return Choice(ways[-1] if gpu else REFERENCE)
    machine = "" if gpu else openvino.identity()
    size = scene.grid.width, scene.grid.height
    digest = hashlib.sha256(repr((network.digest, ways, machine, size)).encode())
    for values in scene.samples:
        digest.update(np.ascontiguousarray(values).data)
    file = cache_folder("verdicts") / f"{digest.hexdigest()[:32]}.msgpack"
    try:
        choice = msgspec.msgpack.decode(file.read_bytes(), type=Choice)
    except (OSError, msgspec.MsgspecError):
        choice = _judge(ways, network, scene, gpu)
        with suppress(OSError):
            file.write_bytes(msgspec.msgpack.encode(choice))
    for line in choice.lines:
        feedback.info(line)
    return choice


@lru_cache(maxsize=1)
def _open_float(network: Network, way: Way, shape: Sequence[int], workers: int) -> Run:
    """A batch of scenes of one size compiles once."""
    return open_way(network, way, {}, shape, workers)


@lru_cache(maxsize=1)
def _open_int8(
    network: Network, encoded: bytes, shape: Sequence[int], overlap: int, workers: int
) -> Run:
    """So do the blocks of one scene. The choice is `encoded`, so that it can be hashed."""
    way, calibration = msgspec.msgpack.decode(encoded, type=tuple[Way, Calibration])
    return Guarded(network, way, calibration, shape, overlap, workers)


def release() -> None:
    """Give back the memory of the runtimes that are kept for the next scene."""
    _open_float.cache_clear()
    _open_int8.cache_clear()


def tiles_at_once(tile_bytes: float, tiles: int) -> int:
    """A tile per core is fastest, where the memory allows; else the cores share tiles evenly."""
    allowed = min(_BYTES_PER_CORE * cores(), _MEMORY_SHARE * psutil.virtual_memory().total)
    most = max(1, min(int(allowed / tile_bytes), tiles, cores()))
    return max(count for count in range(1, most + 1) if cores() % count == 0)


def open_runtime(network: Network, choice: Choice, plan: Plan, bands: int) -> Runtime:
    footprint, way, batch = network.footprint, choice.way, network.footprint.batch or 1
    layer = footprint.peak * math.prod(plan.tile)
    if way.library == "CUDA":  # one worker copies while the other computes
        workers, batch = 2, footprint.batch or max(1, min(plan.count, 8, int(2e8 / layer)))
    else:
        size = 4 if way.precision == "float32" else 2
        workers = tiles_at_once(3 * size * layer * batch, plan.count)
    shape = (batch, bands, *plan.tile) if way.library == "OpenVINO" else ()
    if choice.calibration is None:
        run = _open_float(network, way, shape, workers)
    else:
        encoded = msgspec.msgpack.encode((way, choice.calibration))
        run = _open_int8(network, encoded, shape, plan.overlap, workers)
    return Runtime(run, way.precision, workers, cores(), batch)
