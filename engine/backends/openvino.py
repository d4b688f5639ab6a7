"""OpenVINO on the CPU: faster than ONNX Runtime once compiled, and it has narrow numbers."""

from __future__ import annotations

import importlib.util
import platform
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx

from ...models.graphs import editing, weights
from ...models.graphs.sessions import Tensors, failure
from ...models.graphs.stages import Stages
from ...models.graphs.tensors import PREDICTORS
from ..support.cache import cache_folder

_TYPES = {"bfloat16": "bf16", "float16": "f16"}


@cache
def _core() -> Any:
    import openvino

    core = openvino.Core()
    core.set_property({"ENABLE_MMAP": False})  # another process may rewrite a file in the cache
    return core


def precisions() -> list[str]:
    """What this processor computes natively, the fastest first. Empty without OpenVINO."""
    if importlib.util.find_spec("openvino") is None:
        return []
    able = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    names = {"INT8": "int8", "BF16": "bfloat16", "FP16": "float16", "FP32": "float32"}
    if platform.machine().lower() not in ("x86_64", "amd64"):
        del names["INT8"]  # on Arm, it only simulates quantised models
    return [name for key, name in names.items() if key in able]


def identity() -> str:
    """What its results depend on. Machines may share a cache."""
    import openvino

    return (
        f"{openvino.__version__} {_core().get_property('CPU', 'FULL_DEVICE_NAME')} {precisions()}"
    )


def may_lack_vnni() -> bool:
    """OpenVINO does not say, but every processor with bfloat16 has it."""
    return "bfloat16" not in precisions()


class _Stage:
    def __init__(
        self, part: onnx.ModelProto, name: str, known: dict[str, Any], settings: dict[str, Any]
    ) -> None:
        """`known` holds the type and the shape of each tensor so far, and gets this stage's."""
        self._name, self._threads = name, threading.local()
        self._inputs = [value.name for value in part.graph.input]
        self._outputs = [value.name for value in part.graph.output]
        for value in part.graph.input:
            value.CopyFrom(known[value.name])
        for value in part.graph.output:
            value.ClearField("type")
        model = _core().read_model(weights.filled(part).SerializeToString())
        for output, port in zip(self._outputs, model.outputs, strict=True):
            kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.element_type.to_dtype()))
            known[output] = onnx.helper.make_tensor_value_info(output, kind, list(port.shape))
        self.compiled = _core().compile_model(model, "CPU", settings)

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        try:
            if not hasattr(self._threads, "request"):
                self._threads.request = self.compiled.create_infer_request()
            fed = [tensors[name] for name in self._inputs]
            results = self._threads.request.infer(fed, share_inputs=True, share_outputs=True)
        except RuntimeError as error:
            raise failure(self._name, error) from error
        return dict(zip(self._outputs, results.to_tuple(), strict=True))


class Compiled:
    """A network's stages. Each may read the input, and whatever the stages before it gave."""

    def __init__(self, stages: Sequence[_Stage]) -> None:
        self._stages = stages

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        known = dict(tensors)
        for stage in self._stages:
            known |= stage(known)
        return known

    def release_memory(self) -> None:
        """Give back the memory between the layers until the next call. None may be running."""
        for stage in self._stages:
            stage.compiled.release_memory()


def compile_stages(
    stages: Stages, name: str, shape: Sequence[int], precision: str, workers: int, threads: int
) -> Compiled:
    """For inputs of exactly this shape, on `threads` shared among `workers`."""
    known, compiled = {PREDICTORS: editing.floats(PREDICTORS, shape)}, []
    settings: dict[str, Any] = {
        "NUM_STREAMS": workers,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # other programs are running too
    }
    if (folder := cache_folder("compiled")).is_dir():
        settings["CACHE_DIR"] = str(folder)
    for part in filter(None, stages):
        numbers = _TYPES.get(precision, "f32") if part is stages.core else "f32"
        try:
            compiled.append(
                _Stage(part, name, known, {**settings, "INFERENCE_PRECISION_HINT": numbers})
            )
        except (RuntimeError, KeyError) as error:
            raise failure(name, error) from error
    return Compiled(compiled)
