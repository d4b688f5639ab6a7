"""Run an ONNX graph with ONNX Runtime, which is the reference for every other backend."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnxruntime

from ..errors import RunFailure
from . import weights

Tensors = Mapping[str, Any]
CPU = "CPUExecutionProvider"

# Only fatal errors are printed. Other failures are raised, and need not be printed too.
onnxruntime.set_default_logger_severity(4)

_NO_MEMORY_PHRASES = (
    "allocate memory",
    "out of memory",
    "bad_alloc",
    "bad allocation",
    "alloc_failed",
)
"""Phrases by which a runtime's error message shows that memory ran out."""

_CAUSES = {
    r"CUDA|CUDNN|CUBLAS": ("the GPU's libraries fail on it", "set DEVICE to cpu"),
    r"Unsupported model IR version|[Oo]pset \d+ is under development|opset.* is till": (
        "it has a newer version of ONNX than this engine knows",
        "export it with an older operator set, such as 17",
    ),
    r"(?:No Op registered for|Could not find an implementation for) (\w+)": (
        "ONNX Runtime does not have its operator {} for these data",
        "export it in float32, with standard ONNX operators",
    ),
    r"while running (\w+) node|Op \((\w+)\)|of operator \((\w+)\)": (
        "one of its {} steps fails",
        "export the model again",
    ),
    r"": ("its network is damaged or not supported", "export or import the model again"),
}
"""The cause and the remedy in plain words, by a pattern in the runtime's own message.

That message is not shown, because it is about the runtime's source code.
"""


def failure(name: str, error: Exception) -> Exception:
    """Return a runtime's exception as a `MemoryError` or a `RunFailure`, to be raised."""
    text = " ".join(str(error).split())
    if isinstance(error, MemoryError) or any(
        phrase in text.lower() for phrase in _NO_MEMORY_PHRASES
    ):
        return MemoryError(text)
    match = next(filter(None, (re.search(pattern, text) for pattern in _CAUSES)))
    cause, remedy = _CAUSES[match.re.pattern]
    cause = cause.format(*filter(None, match.groups()))
    return RunFailure(name, cause, remedy)


def failure_on_every_side(name: str, error: RunFailure) -> RunFailure:
    """Return the error for a network with free sides that has failed on all that were tried."""
    return RunFailure(
        name,
        f"{error.cause} on tiles of every size that was tried",
        "export it again, or if it takes one size only, give that as TILE_SIZE in "
        "“Import a model” (importmodel)",
    )


class Session:
    """An ONNX Runtime session that takes and returns named tensors.

    It may be called from several threads at once.
    """

    def __init__(
        self,
        graph: onnx.ModelProto,
        name: str,
        threads: int = 1,
        providers: Sequence[Any] = (CPU,),
        optimise: bool = True,
        keep_memory: bool = True,
    ) -> None:
        """Load the graph. `name` is what messages call it.

        If `keep_memory` is false, each call frees the memory that it has used.
        """
        options = onnxruntime.SessionOptions()
        options.enable_cpu_mem_arena = keep_memory
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # It would hold a second copy of the activations.
        # Idle threads must not spin, because reading and writing need the cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.name = name
        self._weights = {
            tensor.name: onnxruntime.OrtValue.ortvalue_from_numpy(weights.values(tensor))
            for tensor in weights.stubs(graph)
        }
        try:
            options.add_external_initializers(list(self._weights), list(self._weights.values()))
            self.native = onnxruntime.InferenceSession(
                graph.SerializeToString(), options, list(providers), enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's exceptions share no other base class.
            raise failure(name, error) from error
        self._inputs = [value.name for value in self.native.get_inputs()]
        self._outputs = [value.name for value in self.native.get_outputs()]

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        try:
            results = self.native.run(None, {name: tensors[name] for name in self._inputs})
        except Exception as error:
            raise failure(self.name, error) from error
        return dict(zip(self._outputs, results, strict=True))
