"""Run a network with ONNX Runtime on an NVIDIA GPU."""

from __future__ import annotations

import threading
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnxruntime

from ...models.errors import ModelError
from ...models.graphs import editing
from ...models.graphs.halving import to_float16
from ...models.graphs.sessions import CPU, Session, Tensors, failure
from .runtime import Run

PROVIDER = "CUDAExecutionProvider"

_RUNS_AT_ONCE = 2
"""One run copies its data while the other computes. More would only take the card's memory."""


class Bound:
    """A session whose results are copied into the same arrays each time, one set for each thread.

    A batch's results take hundreds of megabytes, and the first write to that much new memory is
    slow.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._per_thread = threading.local()
        self._on_card = threading.Semaphore(_RUNS_AT_ONCE)

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        with self._on_card:
            return self._run(tensors)

    def _run(self, tensors: Tensors) -> dict[str, Any]:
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


def open_session(graph: onnx.ModelProto, name: str, precision: str, is_heavy: bool = False) -> Run:
    """Return a function that runs the graph on the GPU, in float16 or float32.

    A network that `is_heavy` gains from the channels-last layout, which tensor cores need in
    float16. A light one loses more by the conversions than it gains.
    """
    # TensorFloat-32 is turned off, because it has only ten bits of mantissa, like float16.
    options = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
    if precision == "float16":
        graph = to_float16(graph)
        if is_heavy:
            options["prefer_nhwc"] = "1"
    session = Session(graph, name, providers=[(PROVIDER, options), CPU])
    # ONNX Runtime falls back to the CPU without raising an error.
    if PROVIDER not in session.native.get_providers():
        raise ModelError(f"{name} could not be loaded onto the GPU; set DEVICE to cpu.")
    return Bound(session)
