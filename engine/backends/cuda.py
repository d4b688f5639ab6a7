"""Run a network with ONNX Runtime on an NVIDIA GPU."""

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

    A batch's results take hundreds of megabytes, and the first write to that much new memory is
    slow.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._per_thread = threading.local()

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        native = self._session.native
        state = self._per_thread
        inputs = {
            value.name: np.ascontiguousarray(tensors[value.name], np.float32)
            for value in native.get_inputs()
        }
        shapes = [values.shape for values in inputs.values()]
        if getattr(state, "shapes", None) != shapes:
            # An ordinary run makes arrays of the right shapes, and later runs write into them.
            state.results = self._session(inputs)
            state.binding = native.io_binding()
            state.shapes = shapes
            for name, array in state.results.items():
                state.binding.bind_output(
                    name, "cpu", 0, array.dtype, array.shape, array.ctypes.data
                )
            return dict(state.results)
        try:
            for name, values in inputs.items():
                state.binding.bind_cpu_input(name, values)
            native.run_with_iobinding(state.binding)
            state.binding.synchronize_outputs()
        except Exception as error:  # ONNX Runtime's exceptions share no other base class.
            raise failure(self._session.name, error) from error
        return dict(state.results)


@cache
def obstacle() -> str | None:
    """Return why the machine's GPU cannot be used, in words for a message, or None if it can."""
    if PROVIDER not in onnxruntime.get_available_providers():
        return "this engine has ONNX Runtime's CPU build (run “Set up the engine” with CUDA)"
    onnxruntime.preload_dlls()
    # Running one tiny convolution shows whether the libraries work.
    builder = editing.Builder(editing.OPSET)
    result = builder.add("Conv", "x", [[[[2.0]]]])
    trial = builder.finish(editing.floats("x", (1, 1, 1, 1)), {"y": result}, (1, 1, 1, 1))
    try:
        open_session(trial, "CUDA", "float32")({"x": [[[[1.0]]]]})
    except (ModelError, MemoryError):
        return (
            "its CUDA or cuDNN libraries do not load (run “Set up the engine” with CUDA, and "
            "update the driver)"
        )
    return None


def open_session(graph: onnx.ModelProto, name: str, precision: str) -> Run:
    """Return a function that runs the graph on the GPU, in float16 or float32."""
    if precision == "float16":
        graph = to_float16(graph)
    # TensorFloat-32 is turned off, because it has only ten bits of mantissa, like float16.
    options = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
    session = Session(graph, name, providers=[(PROVIDER, options), CPU])
    # ONNX Runtime falls back to the CPU without raising an error.
    if PROVIDER not in session.native.get_providers():
        raise ModelError(f"{name} could not be loaded onto the GPU; set DEVICE to cpu.")
    return Bound(session)


def to_float16(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Return the graph with its layers in float16, and the scaling around them still in float32."""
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
    # The converter casts to float16 and back between two float32 nodes, which would round them.
    converted.remove_cascaded_cast_nodes()
    converted.topological_sort()
    result: onnx.ModelProto = converted.model
    return result
