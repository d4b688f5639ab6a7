"""The one ONNX graph in which all the members of an ensemble run."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property

import onnx

from ...models.graphs.footprint import Footprint
from ...models.graphs.stages import Stages, cut


@dataclass(frozen=True, eq=False)
class EnsembleGraph:
    name: str
    """What messages call the ensemble."""
    graph: onnx.ModelProto
    footprint: Footprint

    @cached_property
    def stages(self) -> Stages:
        """The graph, cut into the scaling before the layers, the layers, and the scaling after."""
        return cut(self.graph)

    @cached_property
    def digest(self) -> str:
        """A hash that changes with the graph and with its weights."""
        return hashlib.sha256(self.graph.SerializeToString()).hexdigest()
