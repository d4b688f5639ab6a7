"""Choose the backend for a job: its device, its library and its precision.

`auto` takes the fastest backend whose results stay within the family's tolerance of float32. That
is tested on samples of the scene that is to be predicted.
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
from ..support.seals import read_sealed, write_sealed
from .plan import Plan
from .scene import Scene
from .settings import PredictionSettings
from .survey import Survey
from .tile_outputs import TileOutputs

SMALL_JOB = 1.5e11
"""Below this many operations, compiling the network would take more time than it saves."""

LARGE_JOB = 5e11
"""From this many operations on, int8 saves more time than its trial takes."""

_FEW_OUTLIERS = 0.005
"""The share of the ground that the calibration of int8 may normally leave out as outliers."""

_MANY_OUTLIERS = 0.05
"""The share of the ground that the calibration may leave out if int8 fails with `_FEW_OUTLIERS`."""

_MOST_SAMPLES_REDONE = 0.2
"""If more than this share of the samples has outliers, they are too scattered to redo."""

_INT8_BACKENDS = [
    Backend("OpenVINO", "int8", 0.015, _FEW_OUTLIERS),
    Backend("OpenVINO", "int8", 0.08, _FEW_OUTLIERS),
    Backend("OpenVINO", "int8", 0.12, _FEW_OUTLIERS),
    Backend("OpenVINO", "int8", 0.12, _MANY_OUTLIERS),
    Backend("OpenVINO", "int8", 0.3, _FEW_OUTLIERS),
]
"""The int8 backends in the order of their trials. Each does more in float than the one before.

The third value is the share of the arithmetic that stays in float.

The last backend is slower than bfloat16, so it is tried only on processors without bfloat16.
"""

_TRIAL_SCENE_SHARE = 0.02
"""A trial's tile holds this share of the scene's pixels, within the limits on its side."""

_SMALLEST_TRIAL_SIDE = 192
_LARGEST_TRIAL_SIDE = 256

_EXTREME_TILES = 2
"""The number of tiles of unusual pieces on which int8 is calibrated."""


class ChosenBackend(msgspec.Struct, frozen=True):
    """The backend that a job runs on, with its calibration if it is int8."""

    backend: Backend
    calibration: Calibration | None = None
    log_lines: list[str] = []
    """The results of the trials, in words for the log."""

    def __str__(self) -> str:
        device = "GPU" if self.backend.library == "CUDA" else "CPU"
        return f"the {device}, with {self.backend}"


def _candidates(gpu: bool, precision: str, operations: float) -> list[Backend]:
    """Return the backends to try, the fastest first. The last is taken if no other passes."""
    if operations < SMALL_JOB and precision in ("auto", "float32"):
        return [Backend("CUDA", "float32") if gpu else REFERENCE]
    library = "CUDA" if gpu else "OpenVINO"
    supported = ["float16", "float32"] if gpu else openvino.precisions()
    if precision not in ("auto", "float32", *supported):
        if not supported:
            raise Refusal(
                f"{precision} needs OpenVINO, which is not installed; set PRECISION to auto, or "
                "run “Set up the engine” (setup)."
            )
        raise Refusal(
            f"This {'GPU' if gpu else 'processor'} does not compute in {precision}; "
            "set PRECISION to auto."
        )
    backends: list[Backend] = []
    for candidate in supported:
        if precision not in ("auto", candidate):
            continue
        if candidate != "int8":
            backends.append(Backend(library, candidate))
        elif precision == "int8":
            backends.append(_INT8_BACKENDS[0])
        elif operations >= LARGE_JOB:
            backends += _INT8_BACKENDS[:-1] if "bfloat16" in supported else _INT8_BACKENDS
    if not gpu and precision in ("auto", "float32"):
        backends.append(REFERENCE)
    return backends


class _Judge:
    """Tries backends on samples of one scene, and keeps a line for the log about each."""

    def __init__(self, outputs: TileOutputs, scene: Scene, reference: Backend) -> None:
        self._outputs = outputs
        self._scene = scene
        self._reference = reference
        self._surveys: dict[float, Survey] = {}
        self._trials: dict[float, Trial] = {}
        """Surveys and trials are made once for each share of outliers that is left out."""
        self._log_lines: list[str] = []

    def first_to_pass(self, backends: Sequence[Backend]) -> ChosenBackend:
        """Return the first backend that passes its trial, or else the last without a trial."""
        backend = next(filter(self._passes, backends[:-1]), backends[-1])
        calibration = None
        if backend.precision == "int8":
            calibration = self._trial(backend.outlier_share).calibration
        return ChosenBackend(backend, calibration, self._log_lines)

    def _passes(self, backend: Backend) -> bool:
        """Return whether a backend stays within the tolerance on samples of the scene."""
        samples = "samples of the scene"
        if backend.outlier_share == _MANY_OUTLIERS:
            # This is worth a trial only if it leaves outliers out of more samples than before,
            # and those are still few enough to redo.
            few = self._survey(_FEW_OUTLIERS).share_with_outliers
            many = self._survey(_MANY_OUTLIERS).share_with_outliers
            if not few < many <= _MOST_SAMPLES_REDONE:
                return False
            samples = "samples of the scene without their extreme values"
        try:
            excess = self._trial(backend.outlier_share or _FEW_OUTLIERS).excess(backend)
        except ModelError:
            self._log_lines.append(f"This model does not run with {backend}.")
            return False
        self._log_lines.append(
            f"On {samples}, {backend} differs from float32 by {excess:.0%} of what is allowed."
        )
        return excess <= 1

    def _survey(self, outlier_share: float) -> Survey:
        if outlier_share not in self._surveys:
            self._surveys[outlier_share] = self._new_survey(outlier_share)
        return self._surveys[outlier_share]

    def _trial(self, outlier_share: float) -> Trial:
        if outlier_share not in self._trials:
            self._trials[outlier_share] = self._new_trial(outlier_share)
        return self._trials[outlier_share]

    def _new_survey(self, outlier_share: float) -> Survey:
        footprint = self._outputs.graph.footprint
        grid = self._scene.grid
        side = math.sqrt(_TRIAL_SCENE_SHARE * grid.width * grid.height) // 64 * 64
        side = int(np.clip(side, _SMALLEST_TRIAL_SIDE, _LARGEST_TRIAL_SIDE))
        height, width = (footprint.fit(side + 2 * footprint.margin[axis], axis) for axis in (0, 1))
        return Survey(self._scene, height, width, outlier_share)

    def _new_trial(self, outlier_share: float) -> Trial:
        survey = self._survey(outlier_share)
        outputs = self._outputs
        extremes = [*survey.extremes(_EXTREME_TILES), survey.expanses()]
        tiles = TrialTiles(*survey.ordinary(), extremes, self._scene.required)
        return Trial(outputs.graph, tiles, outputs.tolerance, self._reference)


def choose_backend(
    outputs: TileOutputs, scene: Scene, plan: Plan, settings: PredictionSettings, feedback: Feedback
) -> ChosenBackend:
    """Return the backend for a job, from trials or from the cached result of earlier ones.

    The choice depends on the whole scene, so that any window gets the same values as in a full run.
    """
    gpu = on_gpu(settings.device, cuda.obstacle, feedback)
    precision = settings.precision
    operations = outputs.graph.footprint.flops * math.prod(plan.tile) * plan.count
    backends = _candidates(gpu, precision, operations)
    if len(backends) == 1 and precision != "int8":
        return ChosenBackend(backends[0])
    if not scene.samples:  # There is nothing to test or to calibrate on.
        return ChosenBackend(backends[-1] if gpu else REFERENCE)
    machine = "" if gpu else openvino.identity()
    size = scene.grid.width, scene.grid.height
    digest = hashlib.sha256(repr((outputs.graph.digest, backends, machine, size)).encode())
    for values in scene.samples:
        digest.update(np.ascontiguousarray(values).data)
    cache_file = cache_folder("verdicts") / f"{digest.hexdigest()[:32]}.msgpack"
    try:
        chosen = msgspec.msgpack.decode(read_sealed(cache_file) or b"", type=ChosenBackend)
    except msgspec.MsgspecError:
        reference = Backend("CUDA", "float32") if gpu else REFERENCE
        chosen = _Judge(outputs, scene, reference).first_to_pass(backends)
        with suppress(OSError):
            write_sealed(cache_file, msgspec.msgpack.encode(chosen))
    for line in chosen.log_lines:
        feedback.info(line)
    return chosen
