"""Choose the device, the runtime and the precision for a job.

`auto` takes the fastest way whose result, on samples of this very scene, stays within 5 % of the
predicted standard deviation of what ONNX Runtime gives in float32.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

import msgspec
import psutil

from ...jobs.errors import Refusal
from ...models.errors import ModelError
from ...models.quantisation import Seen
from ..arrays import Floats
from ..cache import cache_folder
from ..feedback import Feedback
from ..gpu import on_gpu
from ..pipeline import cores
from ..prediction.ensemble import Network
from ..prediction.plan import Plan
from ..prediction.scene import Scene
from . import cuda, openvino
from .guard import Guarded
from .runtime import Run, Runtime
from .trial import Trial
from .ways import REFERENCE, Way, open_way

SMALL_JOB, LARGE_JOB = 1.5e11, 5e11
"""In operations: from where compiling, and from where int8, saves more time than trying it takes."""

_IN_FLOAT = (0.015, 0.06, 0.25)
"""The shares of the arithmetic that int8 tries to leave in float. bfloat16 beats the last."""

_BYTES_PER_CORE, _MEMORY_SHARE = 512 << 20, 1 / 7
"""The most that the tiles in the network may take: for each core, and of the machine's memory."""


class Verdict(msgspec.Struct, frozen=True):
    way: Way
    wide: Way
    """For the tiles that int8 is not calibrated for."""
    seen: dict[str, Seen] = {}
    lines: list[str] = []


@dataclass(frozen=True)
class Choice:
    verdict: Verdict
    calibration: Floats | None = None

    def __str__(self) -> str:
        return (
            f"the {'GPU' if self.verdict.way.library == 'CUDA' else 'CPU'}, with {self.verdict.way}"
        )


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
                shares = _IN_FLOAT[: 1 if precision == "int8" else 3 - ("bfloat16" in able)]
                ways += [Way(library, each, share) for share in shares]
            else:
                ways.append(Way(library, each))
    return ways + [REFERENCE] * (not gpu and precision in ("auto", "float32"))


def _judge(ways: Sequence[Way], trial: Trial) -> Verdict:
    lines = []

    def passes(way: Way) -> bool:
        try:
            excess = trial.excess(way)
        except ModelError:
            lines.append(f"This model does not run with {way}.")
            return False
        lines.append(f"On samples, {way} deviates by {excess:.0%} of what is allowed.")
        return excess <= 1

    way = next(filter(passes, ways[:-1]), ways[-1])
    if way.precision != "int8":
        return Verdict(way, way, lines=lines)
    # What holds in int8 holds in bfloat16, whose scaling runs in float32 too.
    wide = "bfloat16" if "bfloat16" in openvino.precisions() else "float32"
    return Verdict(way, Way(way.library, wide), trial.seen, lines)


def choose(
    network: Network, scene: Scene, plan: Plan, device: str, precision: str, feedback: Feedback
) -> Choice:
    """It rests on the whole scene, so a part of that gets the values of a full run."""
    gpu = on_gpu(device, cuda.obstacle, feedback)
    ways = _candidates(gpu, precision, network.footprint.flops * math.prod(plan.tile) * plan.count)
    if len(ways) == 1 and precision != "int8":
        return Choice(Verdict(ways[0], ways[0]))
    if not scene.samples:  # nothing to judge on, or to calibrate on
        way = REFERENCE if not gpu else ways[-1]
        return Choice(Verdict(way, way))
    trial = Trial(network, scene, gpu)
    digest = hashlib.sha256(
        repr((network.digest, ways, "" if gpu else openvino.identity())).encode()
    )
    for samples in (trial.calibration, trial.tile):
        digest.update(samples.tobytes())
    file = cache_folder("verdicts") / f"{digest.hexdigest()[:32]}.json"
    try:
        verdict = msgspec.json.decode(file.read_bytes(), type=Verdict)
    except (OSError, msgspec.MsgspecError):
        verdict = _judge(ways, trial)
        with suppress(OSError):
            file.write_bytes(msgspec.json.encode(verdict))
    for line in verdict.lines:
        feedback.info(line)
    return Choice(verdict, trial.calibration if verdict.way.precision == "int8" else None)


@lru_cache(maxsize=1)
def _open_float(network: Network, way: Way, shape: Sequence[int], workers: int) -> Run:
    """A batch of scenes of one size compiles once."""
    return open_way(network, way, {}, shape, workers)


@lru_cache(maxsize=1)
def _open_int8(network: Network, verdict: bytes, shape: Sequence[int], workers: int) -> Run:
    """So do the blocks of one scene. The verdict is JSON, which can be hashed."""
    own = msgspec.json.decode(verdict, type=Verdict)
    return open_way(network, own.way, own.seen, shape, workers)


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
    footprint, verdict, batch = network.footprint, choice.verdict, network.footprint.batch or 1
    layer = footprint.peak * math.prod(plan.tile)
    if verdict.way.library == "CUDA":  # one worker copies while the other computes
        workers, batch = 2, footprint.batch or max(1, min(plan.count, 8, int(2e8 / layer)))
    else:
        size = 4 if verdict.way.precision == "float32" else 2
        workers = tiles_at_once(3 * size * layer * batch, plan.count)
    shape = (batch, bands, *plan.tile) if verdict.way.library == "OpenVINO" else ()
    open_wide = partial(_open_float, network, verdict.wide, shape, workers)
    if choice.calibration is None:
        run = open_wide()
    else:
        run = Guarded(
            _open_int8(network, msgspec.json.encode(verdict), shape, workers),
            open_wide,
            choice.calibration,
        )
    return Runtime(run, workers, cores(), batch)
