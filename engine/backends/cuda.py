"""ONNX Runtime on an NVIDIA GPU."""

from __future__ import annotations

import threading
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnxruntime

from ...models.errors import ModelError
from ...models.graphs import editing, weights
from ...models.graphs.sessions import CPU, Session, Tensors, failure
from ...models.graphs.stages import core_nodes
from .runtime import Run

PROVIDER = "CUDAExecutionProvider"


class Bound:
    """A session whose results are copied into the same arrays each time, one set for each thread.

    A batch's results take hundreds of megabytes, and fresh memory that large is slow to touch.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._threads = session, threading.local()

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        native, own = self._session.native, self._threads
        fed = {
            value.name: np.ascontiguousarray(tensors[value.name], np.float32)
            for value in native.get_inputs()
        }
        shapes = [values.shape for values in fed.values()]
        if getattr(own, "shapes", None) != shapes:  # a plain run shows the results' shapes
            own.results, own.shapes, own.binding = self._session(fed), shapes, native.io_binding()
            for name, array in own.results.items():
                own.binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
            return dict(own.results)
        try:
            for name, values in fed.items():
                own.binding.bind_cpu_input(name, values)
            native.run_with_iobinding(own.binding)
            own.binding.synchronize_outputs()
        except Exception as error:  # its exceptions share no other base
            raise failure(self._session.name, error) from error
        return dict(own.results)


@cache
def obstacle() -> str | None:
    """Why the machine's GPU cannot be used, if it cannot."""
    if PROVIDER not in onnxruntime.get_available_providers():
        return "this engine has ONNX Runtime's CPU build (run setup with CUDA)"
    onnxruntime.preload_dlls()
    builder = editing.Builder(editing.OPSET)
    result = builder.add("Conv", "x", [[[[2.0]]]])
    trial = builder.finish(editing.floats("x", (1, 1, 1, 1)), {"y": result}, (1, 1, 1, 1))
    try:
        open_session(trial, "CUDA", "float32")({"x": [[[[1.0]]]]})
    except (ModelError, MemoryError):
        return (
            "its CUDA or cuDNN libraries do not load (run setup with CUDA, and update the driver)"
        )
    return None


def open_session(graph: onnx.ModelProto, name: str, precision: str) -> Run:
    if precision == "float16":
        graph = to_float16(graph)
    # TensorFloat-32 has float16's ten bits of mantissa, which is not what float32 promises.
    options = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
    session = Session(graph, name, providers=[(PROVIDER, options), CPU])
    if PROVIDER not in session.native.get_providers():  # it falls back without raising
        raise ModelError(f"{name} could not be loaded onto the GPU; set DEVICE to cpu.")
    return Bound(session)


def to_float16(graph: onnx.ModelProto) -> onnx.ModelProto:
    """The graph with its layers in float16, and the scaling around them still in float32."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    copy = weights.filled(editing.with_outputs(graph, [value.name for value in graph.graph.output]))
    for number, node in enumerate(copy.graph.node):
        node.name = f"node{number}"
    core = {node.name for node in core_nodes(copy)}
    scaling = [node.name for node in copy.graph.node if node.name not in core]
    converted = OnnxModel(
        convert_float_to_float16(copy, keep_io_types=True, node_block_list=scaling)
    )
    converted.remove_cascaded_cast_nodes()  # it casts down and up again between two float32 nodes
    converted.topological_sort()
    result: onnx.ModelProto = converted.model
    return result
