"""The backends to run a ensemble: a library, a precision and, for int8, what stays in float."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from ...models.graphs.quantisation import ActivationRanges, Quantiser
from ...models.graphs.sessions import Session
from ..support.threads import cores
from . import cuda, openvino
from .graph import EnsembleGraph
from .runtime import Run


class Backend(Struct, frozen=True):
    library: str
    precision: str
    in_float: float = 0
    """For int8: the share of the arithmetic that stays in float, in the most sensitive layers."""
    spared: float = 0
    """For int8: the share of the ground that may be left out of its calibration, as outliers."""

    def __str__(self) -> str:
        share = f" (up to {self.in_float:.1%} left in float)" * bool(self.in_float)
        return f"{self.library} in {self.precision}{share}"


REFERENCE = Backend("ONNX Runtime", "float32")


def open_backend(
    ensemble: EnsembleGraph,
    backend: Backend,
    ranges: dict[str, ActivationRanges],
    shape: Sequence[int],
    workers: int,
) -> Run:
    """`ranges` is what int8 is calibrated on."""
    if backend.library == "CUDA":
        return cuda.open_session(ensemble.graph, ensemble.name, backend.precision)
    if backend == REFERENCE:
        return Session(ensemble.graph, ensemble.name, max(1, cores() // workers))
    return compile_backend(ensemble, backend, ranges, shape, workers)


def compile_backend(
    ensemble: EnsembleGraph,
    backend: Backend,
    ranges: dict[str, ActivationRanges],
    shape: Sequence[int],
    workers: int,
) -> openvino.Compiled:
    """Compile the network with OpenVINO."""
    stages = ensemble.stages
    if backend.precision == "int8" and stages.core:
        quantiser = Quantiser(stages.core)
        in_float = quantiser.sensitive(ranges, ensemble.footprint.costs, backend.in_float)
        stages = stages._replace(
            core=quantiser.quantised(ranges, in_float, openvino.may_lack_vnni(), cores())
        )
    return openvino.compile_stages(
        stages, ensemble.name, shape, backend.precision, workers, cores()
    )
