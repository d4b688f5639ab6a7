"""OpenVINO on the CPU: faster than ONNX Runtime once compiled, and it has narrow numbers."""

from __future__ import annotations

import importlib.util
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx

from ...models import graphs
from ...models.model import PREDICTORS
from ...models.sessions import Tensors, failure
from ...models.stages import cut
from .runtime import Run, chained

_TYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
_ONNX_TYPES = {
    "f32": onnx.TensorProto.FLOAT,
    "f16": onnx.TensorProto.FLOAT16,
    "f64": onnx.TensorProto.DOUBLE,
    "i64": onnx.TensorProto.INT64,
    "i32": onnx.TensorProto.INT32,
    "u8": onnx.TensorProto.UINT8,
    "i8": onnx.TensorProto.INT8,
    "boolean": onnx.TensorProto.BOOL,
}


@cache
def _core() -> Any:
    import openvino

    return openvino.Core()


def precisions() -> list[str]:
    """What this processor computes natively, the fastest first. Empty without OpenVINO."""
    if importlib.util.find_spec("openvino") is None:
        return []
    able = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    names = {"BF16": "bfloat16", "FP16": "float16", "FP32": "float32"}
    return [name for key, name in names.items() if key in able]


class _Stage:
    def __init__(self, model: Any, name: str, settings: dict[str, Any]) -> None:
        self._name = name
        self._compiled = _core().compile_model(model, "CPU", settings)
        self._threads = threading.local()
        self.inputs: list[str] = []
        self.outputs: list[str] = []

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        try:
            if not hasattr(self._threads, "request"):
                self._threads.request = self._compiled.create_infer_request()
            fed = [tensors[name] for name in self.inputs]
            results = self._threads.request.infer(fed, share_inputs=True, share_outputs=True)
        except RuntimeError as error:
            raise failure(self._name, error) from error
        return dict(zip(self.outputs, results.to_tuple(), strict=True))


def compile_network(
    graph: onnx.ModelProto,
    name: str,
    shape: Sequence[int],
    precision: str,
    workers: int,
    threads: int,
) -> Run:
    """For inputs of exactly this shape, on `threads` shared among `workers`."""
    parts = (
        cut(graph)
        if precision != "float32"
        else (None, graphs.with_outputs(graph, _names(graph)), None)
    )
    known = {PREDICTORS: graphs.floats(PREDICTORS, shape)}
    stages = []
    try:
        for part, numbers in zip(parts, ("float32", precision, "float32"), strict=True):
            if part is None:
                continue
            for value in part.graph.input:
                value.CopyFrom(known[value.name])
            for value in part.graph.output:
                value.ClearField("type")
            model = _core().read_model(part.SerializeToString())
            for output, port in zip(_names(part), model.outputs, strict=True):
                kind = _ONNX_TYPES[port.element_type.get_type_name()]
                known[output] = onnx.helper.make_tensor_value_info(output, kind, list(port.shape))
            settings = {
                "INFERENCE_PRECISION_HINT": _TYPES[numbers],
                "NUM_STREAMS": workers,
                "INFERENCE_NUM_THREADS": threads,
                "ENABLE_CPU_PINNING": False,  # other programs are running too
            }
            stage = _Stage(model, name, settings)
            stage.inputs, stage.outputs = [value.name for value in part.graph.input], _names(part)
            stages.append(stage)
    except (RuntimeError, KeyError) as error:
        raise failure(name, error) from error
    return chained(stages)


def _names(graph: onnx.ModelProto) -> list[str]:
    return [value.name for value in graph.graph.output]
