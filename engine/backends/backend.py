"""Describe a backend, and open it for an ensemble."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from ...models.graphs.quantisation import ActivationRanges, Quantiser
from ...models.graphs.sessions import Session
from ..support.threads import cores
from . import cuda, openvino
from .graph import EnsembleGraph
from .runtime import Run

_HEAVY_OPERATIONS = 3e5
"""A heavy network has more operations a pixel. The large UNets have, and five lean ones have not."""


class Backend(Struct, frozen=True):
    """A library and a precision that run a network. An int8 backend has two more settings."""

    library: str
    precision: str
    float_share: float = 0
    """For int8: the share of the arithmetic that stays in float, in the most sensitive layers."""
    outlier_share: float = 0
    """For int8: the share of the ground that may be left out of its calibration, as outliers."""

    def __str__(self) -> str:
        name = f"{self.library} in {self.precision}"
        if self.float_share:
            return f"{name} (up to {self.float_share:.1%} of the work left in float32)"
        return name


REFERENCE = Backend("ONNX Runtime", "float32")
"""The backend that the others on the CPU are compared with. It needs no compiling."""


def open_backend(
    ensemble: EnsembleGraph,
    backend: Backend,
    ranges: dict[str, ActivationRanges],
    shape: Sequence[int],
    workers: int,
) -> Run:
    """Return a function that runs the ensemble on this backend, from `workers` threads at once.

    `ranges` are the activation ranges that int8 is calibrated on; other precisions ignore them.
    `shape` is the shape of the input, which only OpenVINO needs.
    """
    if backend.library == "CUDA":
        is_heavy = ensemble.footprint.flops > _HEAVY_OPERATIONS
        return cuda.open_session(ensemble.graph, ensemble.name, backend.precision, is_heavy)
    if backend == REFERENCE:
        return Session(ensemble.graph, ensemble.name, max(1, cores() // workers))
    return compile_backend(ensemble, backend, ranges, shape, workers)


def compile_backend(
    ensemble: EnsembleGraph,
    backend: Backend,
    ranges: dict[str, ActivationRanges],
    shape: Sequence[int],
    workers: int,
) -> openvino.CompiledNetwork:
    """Compile the ensemble with OpenVINO. For int8, its layers are quantised first."""
    stages = ensemble.stages
    if backend.precision == "int8" and stages.core:
        quantiser = Quantiser(stages.core)
        float_layers = quantiser.sensitive_layers(
            ranges, ensemble.footprint.costs, backend.float_share
        )
        stages = stages._replace(
            core=quantiser.quantised(ranges, float_layers, openvino.may_lack_vnni(), cores())
        )
    return openvino.compile_stages(
        stages, ensemble.name, shape, backend.precision, workers, cores()
    )
