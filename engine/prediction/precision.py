"""Choose the device, the runtime and the precision for a job.

`auto` takes the fastest backend that stays within the family's tolerance on samples of this very
scene, compared with ONNX Runtime in float32.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import numpy as np

from ...jobs.errors import Refusal
from ...models.errors import ModelError
from ..backends import cuda, openvino
from ..backends.backend import REFERENCE, Backend
from ..backends.gpu import on_gpu
from ..backends.guard import Calibration
from ..backends.trial import Trial, TrialTiles
from ..support.cache import cache_folder
from ..support.feedback import Feedback
from .plan import Plan
from .scene import Scene
from .settings import PredictionSettings
from .survey import Survey
from .tile_outputs import TileOutputs

SMALL_JOB, LARGE_JOB = 1.5e11, 5e11
"""In operations: from where compiling, and from where int8, saves more time than trying it takes."""

_FEW_OUTLIERS, _MANY_OUTLIERS = 0.005, 0.05
"""The shares of the ground that int8's calibration may leave out: at first, and if that fails."""

_MOST_SAMPLES_REDONE = 0.2
"""Outliers that lie in more of the samples than this are too scattered to be worth redoing."""

_INT8_BACKENDS = [
    Backend("OpenVINO", "int8", 0.015, _FEW_OUTLIERS),
    Backend("OpenVINO", "int8", 0.08, _FEW_OUTLIERS),
    Backend("OpenVINO", "int8", 0.12, _FEW_OUTLIERS),
    Backend("OpenVINO", "int8", 0.12, _MANY_OUTLIERS),
    Backend("OpenVINO", "int8", 0.3, _FEW_OUTLIERS),
]
"""Each leaves more to float than the one before it. bfloat16 is faster than the last."""

_SCENE_SHARE, _SMALLEST_SIDE, _LARGEST_SIDE = 0.02, 192, 256
"""A trial's tile holds this share of the scene's pixels, within these sides."""


class ChosenBackend(msgspec.Struct, frozen=True):
    backend: Backend
    calibration: Calibration | None = None
    lines: list[str] = []
    """What the log says of the trials."""

    def __str__(self) -> str:
        return f"the {'GPU' if self.backend.library == 'CUDA' else 'CPU'}, with {self.backend}"


def _candidates(gpu: bool, precision: str, operations: float) -> list[Backend]:
    """The fastest first. The last is taken if no other passes."""
    if operations < SMALL_JOB and precision in ("auto", "float32"):
        return [Backend("CUDA", "float32") if gpu else REFERENCE]
    library, able = ("CUDA", ["float16", "float32"]) if gpu else ("OpenVINO", openvino.precisions())
    if precision not in ("auto", "float32", *able):
        raise Refusal(
            f"This {'GPU' if gpu else 'processor'} does not compute in {precision}; "
            "set PRECISION to auto."
        )
    backends: list[Backend] = []
    for each in able:
        if each == precision or (
            precision == "auto" and (each != "int8" or operations >= LARGE_JOB)
        ):
            if each == "int8":
                count = len(_INT8_BACKENDS) - 1 if "bfloat16" in able else len(_INT8_BACKENDS)
                backends += _INT8_BACKENDS[: 1 if precision == "int8" else count]
            else:
                backends.append(Backend(library, each))
    return backends + [REFERENCE] * (not gpu and precision in ("auto", "float32"))


class _Judge:
    """Tries backends on samples of one scene, and keeps a line for the log about each."""

    def __init__(self, outputs: TileOutputs, scene: Scene, reference: Backend) -> None:
        self._outputs, self._scene, self._reference = outputs, scene, reference
        self._surveys: dict[float, Survey] = {}
        self._trials: dict[float, Trial] = {}
        self._lines: list[str] = []

    def first_to_pass(self, backends: Sequence[Backend]) -> ChosenBackend:
        """The last of the backends is taken without a trial."""
        backend = next(filter(self._passes, backends[:-1]), backends[-1])
        calibration = (
            self._trial(backend.spared).calibration if backend.precision == "int8" else None
        )
        return ChosenBackend(backend, calibration, self._lines)

    def _passes(self, backend: Backend) -> bool:
        samples = "samples"
        if backend.spared == _MANY_OUTLIERS:
            few, many = (
                self._survey(own).spared_samples for own in (_FEW_OUTLIERS, _MANY_OUTLIERS)
            )
            if not few < many <= _MOST_SAMPLES_REDONE:
                return False
            samples = "samples without their extremes"
        try:
            excess = self._trial(backend.spared or _FEW_OUTLIERS).excess(backend)
        except ModelError:
            self._lines.append(f"This model does not run with {backend}.")
            return False
        self._lines.append(f"On {samples}, {backend} deviates by {excess:.0%} of what is allowed.")
        return excess <= 1

    def _survey(self, spared: float) -> Survey:
        if spared not in self._surveys:
            self._surveys[spared] = self._new_survey(spared)
        return self._surveys[spared]

    def _trial(self, spared: float) -> Trial:
        if spared not in self._trials:
            self._trials[spared] = self._new_trial(spared)
        return self._trials[spared]

    def _new_survey(self, spared: float) -> Survey:
        footprint, grid = self._outputs.graph.footprint, self._scene.grid
        side = math.sqrt(_SCENE_SHARE * grid.width * grid.height) // 64 * 64
        side = int(np.clip(side, _SMALLEST_SIDE, _LARGEST_SIDE))
        height, width = (footprint.fit(side + 2 * footprint.margin[axis], axis) for axis in (0, 1))
        return Survey(self._scene, height, width, spared)

    def _new_trial(self, spared: float) -> Trial:
        survey, outputs = self._survey(spared), self._outputs
        extremes = [*survey.extremes(2), survey.expanses()]
        tiles = TrialTiles(*survey.ordinary(), extremes, self._scene.required)
        return Trial(outputs.graph, tiles, outputs.tolerance, self._reference)


def choose_backend(
    outputs: TileOutputs, scene: Scene, plan: Plan, settings: PredictionSettings, feedback: Feedback
) -> ChosenBackend:
    """Choose by the whole scene, so that any part of it gets the values of a full run."""
    gpu, precision = on_gpu(settings.device, cuda.obstacle, feedback), settings.precision
    operations = outputs.graph.footprint.flops * math.prod(plan.tile) * plan.count
    backends = _candidates(gpu, precision, operations)
    if len(backends) == 1 and precision != "int8":
        return ChosenBackend(backends[0])
    if not scene.samples:  # nothing to judge on, or to calibrate on
        return ChosenBackend(backends[-1] if gpu else REFERENCE)
    machine = "" if gpu else openvino.identity()
    size = scene.grid.width, scene.grid.height
    digest = hashlib.sha256(repr((outputs.graph.digest, backends, machine, size)).encode())
    for values in scene.samples:
        digest.update(np.ascontiguousarray(values).data)
    file = cache_folder("verdicts") / f"{digest.hexdigest()[:32]}.msgpack"
    try:
        chosen = msgspec.msgpack.decode(file.read_bytes(), type=ChosenBackend)
    except (OSError, msgspec.MsgspecError):
        reference = Backend("CUDA", "float32") if gpu else REFERENCE
        chosen = _Judge(outputs, scene, reference).first_to_pass(backends)
        with suppress(OSError):
            file.write_bytes(msgspec.msgpack.encode(chosen))
    for line in chosen.lines:
        feedback.info(line)
    return chosen
