"""The ways to run a network: a library, a precision and, for int8, what stays in float."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from ...models.quantisation import Quantiser, Seen
from ...models.sessions import Session
from ..pipeline import cores
from ..prediction.ensemble import Network
from . import cuda, openvino
from .runtime import Run


class Way(Struct, frozen=True):
    library: str
    precision: str
    in_float: float = 0
    """For int8: the share of the arithmetic that stays in float, in the most sensitive layers."""
    spared: float = 0
    """For int8: the share of the ground that may be left out of its calibration, as outliers."""

    def __str__(self) -> str:
        share = f" (up to {self.in_float:.1%} left in float)" * bool(self.in_float)
        return f"{self.library} in {self.precision}{share}"


REFERENCE = Way("ONNX Runtime", "float32")


def open_way(
    network: Network, way: Way, seen: dict[str, Seen], shape: Sequence[int], workers: int
) -> Run:
    """`seen` is what int8 is calibrated on."""
    if way.library == "CUDA":
        return cuda.open_session(network.graph, network.name, way.precision)
    if way == REFERENCE:
        return Session(network.graph, network.name, max(1, cores() // workers))
    return compile_way(network, way, seen, shape, workers)


def compile_way(
    network: Network, way: Way, seen: dict[str, Seen], shape: Sequence[int], workers: int
) -> openvino.Compiled:
    """Compile the network with OpenVINO."""
    stages = network.stages
    if way.precision == "int8" and stages.core:
        quantiser = Quantiser(stages.core)
        in_float = quantiser.sensitive(seen, network.footprint.costs, way.in_float)
        stages = stages._replace(
            core=quantiser.quantised(seen, in_float, openvino.may_lack_vnni(), cores())
        )
    return openvino.compile_stages(stages, network.name, shape, way.precision, workers, cores())
