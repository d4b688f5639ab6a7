"""Run a network with OpenVINO on the CPU.

Once the network is compiled, OpenVINO is faster than ONNX Runtime. It also offers precisions below
float32.
"""

from __future__ import annotations

import hashlib
import importlib.util
import io
import platform
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import onnx

from ...models.graphs import editing, weights
from ...models.graphs.sessions import Tensors, failure
from ...models.graphs.stages import Stages
from ...models.graphs.tensors import PREDICTORS
from ..support.cache import cache_folder
from ..support.seals import read_sealed, write_sealed

_PRECISION_HINTS = {"bfloat16": "bf16", "float16": "f16"}
"""OpenVINO's names for precisions. int8 has none here, because it is written into the graph."""


@cache
def _core() -> Any:
    import openvino

    return openvino.Core()


def precisions() -> list[str]:
    """Return the precisions that this processor computes natively, the fastest first.

    The list is empty if OpenVINO is not installed.
    """
    if importlib.util.find_spec("openvino") is None:
        return []
    capabilities = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    names = {"INT8": "int8", "BF16": "bfloat16", "FP16": "float16", "FP32": "float32"}
    if platform.machine().lower() not in ("x86_64", "amd64"):
        del names["INT8"]  # On Arm, OpenVINO only simulates quantised models.
    return [name for key, name in names.items() if key in capabilities]


def identity() -> str:
    """Return a text that names what OpenVINO's results depend on: its version and the processor.

    It belongs in the key of a cached result, because different machines may share a cache.
    """
    import openvino

    processor = _core().get_property("CPU", "FULL_DEVICE_NAME")
    return f"{openvino.__version__} {processor} {precisions()}"


def may_lack_vnni() -> bool:
    """Return whether the processor may lack VNNI, the instructions that sum int8 in 32 bits.

    OpenVINO does not report VNNI, but every processor with bfloat16 has it.
    """
    return "bfloat16" not in precisions()


def _compiled(graph: onnx.ModelProto, settings: dict[str, Any]) -> Any:
    """Compile a graph, or load it from the cache if it has been compiled before.

    OpenVINO's own cache is not used, because it would run a file whose weights are damaged.
    """
    digest = hashlib.sha256(repr((identity(), settings)).encode())
    digest.update(graph.SerializeToString())  # The stub of a weight holds the hash of its values.
    file = cache_folder("compiled") / f"{digest.hexdigest()[:32]}.blob"
    if content := read_sealed(file):
        with suppress(RuntimeError):
            return _core().import_model(io.BytesIO(content), "CPU", settings)
    model = _core().read_model(weights.filled(graph).SerializeToString())
    compiled = _core().compile_model(model, "CPU", settings)
    with suppress(OSError, RuntimeError):
        write_sealed(file, compiled.export_model().getvalue())
    return compiled


class _Stage:
    """One compiled stage of a network. Each thread that calls it gets its own infer request."""

    def __init__(
        self,
        stage: onnx.ModelProto,
        name: str,
        tensor_types: dict[str, Any],
        settings: dict[str, Any],
    ) -> None:
        """Compile one stage's graph.

        `tensor_types` holds the type and the shape of each tensor of the earlier stages. This
        stage's outputs are added to it.
        """
        self._name = name
        self._per_thread = threading.local()
        self._inputs = [value.name for value in stage.graph.input]
        self._outputs = [value.name for value in stage.graph.output]
        for value in stage.graph.input:
            value.CopyFrom(tensor_types[value.name])
        for value in stage.graph.output:
            value.ClearField("type")
        self.compiled = _compiled(stage, settings)
        for output, port in zip(self._outputs, self.compiled.outputs, strict=True):
            element_type = onnx.helper.np_dtype_to_tensor_dtype(
                np.dtype(port.element_type.to_dtype())
            )
            tensor_types[output] = onnx.helper.make_tensor_value_info(
                output, element_type, list(port.shape)
            )

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        try:
            if not hasattr(self._per_thread, "request"):
                self._per_thread.request = self.compiled.create_infer_request()
            inputs = [tensors[name] for name in self._inputs]
            results = self._per_thread.request.infer(inputs, share_inputs=True, share_outputs=True)
        except RuntimeError as error:
            raise failure(self._name, error) from error
        return dict(zip(self._outputs, results.to_tuple(), strict=True))


class CompiledNetwork:
    """A network's compiled stages. Each may read the input and the results of earlier stages."""

    def __init__(self, stages: Sequence[_Stage]) -> None:
        self._stages = stages

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        available = dict(tensors)
        for stage in self._stages:
            available |= stage(available)
        return available

    def release_memory(self) -> None:
        """Free the memory of the activations until the next call. No call may be running."""
        for stage in self._stages:
            stage.compiled.release_memory()


def compile_stages(
    stages: Stages, name: str, shape: Sequence[int], precision: str, workers: int, threads: int
) -> CompiledNetwork:
    """Compile the stages for inputs of exactly this shape. Only the core gets the `precision`.

    `workers` calls can run at once, and they share the `threads`.
    """
    tensor_types = {PREDICTORS: editing.floats(PREDICTORS, shape)}
    compiled = []
    settings: dict[str, Any] = {
        "NUM_STREAMS": workers,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # Other programs use the cores too.
    }
    for stage in filter(None, stages):
        hint = _PRECISION_HINTS.get(precision, "f32") if stage is stages.core else "f32"
        try:
            compiled.append(
                _Stage(stage, name, tensor_types, {**settings, "INFERENCE_PRECISION_HINT": hint})
            )
        except (RuntimeError, KeyError) as error:
            raise failure(name, error) from error
    return CompiledNetwork(compiled)
