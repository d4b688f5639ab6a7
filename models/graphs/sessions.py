"""Run an ONNX graph on ONNX Runtime, which is the reference for every other way to run it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnxruntime

from ..errors import ModelError
from . import weights

Tensors = Mapping[str, Any]
CPU = "CPUExecutionProvider"

onnxruntime.set_default_logger_severity(4)  # failures are raised, and need not be printed too

_SHORTAGE = ("allocate memory", "out of memory", "bad_alloc", "bad allocation", "alloc_failed")


def failure(name: str, error: Exception) -> Exception:
    """What a runtime's own exception means."""
    text = " ".join(str(error).split())
    if isinstance(error, MemoryError) or any(sign in text.lower() for sign in _SHORTAGE):
        return MemoryError(text)
    return ModelError(f"{name} cannot be run ({text[-400:]}); export or import the model again.")


class Session:
    """May be called from several threads at once."""

    def __init__(
        self,
        graph: onnx.ModelProto,
        name: str,
        threads: int = 1,
        providers: Sequence[Any] = (CPU,),
        optimise: bool = True,
        keep_memory: bool = True,
    ) -> None:
        """Without `keep_memory`, each call gives back the memory that it has used."""
        options = onnxruntime.SessionOptions()
        options.enable_cpu_mem_arena = keep_memory
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # it would hold a second copy of the activations
        # Idle threads would spin on the cores that read and write.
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
        except Exception as error:  # its exceptions share no other base
            raise failure(name, error) from error
        self._inputs = [value.name for value in self.native.get_inputs()]
        self._outputs = [value.name for value in self.native.get_outputs()]

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        try:
            results = self.native.run(None, {name: tensors[name] for name in self._inputs})
        except Exception as error:
            raise failure(self.name, error) from error
        return dict(zip(self._outputs, results, strict=True))
