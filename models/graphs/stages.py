"""Cut a graph into the scaling before its layers, the layers, and the scaling after them.

Only the layers may run in narrow numbers: bfloat16 would round 288.4 K to 288. Runtimes fuse
scaling into the neighbouring convolution whatever they are told, so the graph is really cut.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import onnx

from . import editing

_SMALL_MATRIX = 1024
"""A product with a matrix of up to this many values belongs to the scaling."""


def core_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The layers, and every node between two of them."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}

    def is_layer(node: onnx.NodeProto) -> bool:
        if node.op_type in ("MatMul", "Gemm"):
            return any(sizes.get(name, 0) > _SMALL_MATRIX for name in node.input)
        return node.op_type in ("Conv", "ConvTranspose")

    downstream: set[str] = set()
    for node in model.graph.node:
        if is_layer(node) or downstream.intersection(editing.reads(node)):
            downstream.update(node.output)
    upstream: set[str] = set()
    core = []
    for node in reversed(model.graph.node):
        if is_layer(node) or upstream.intersection(node.output):
            upstream.update(editing.reads(node))
            if downstream.intersection(node.output):
                core.append(node)
    return core[::-1]


class Stages(NamedTuple):
    """Each is None if it has nothing to do. The tensors between them have no type yet."""

    before: onnx.ModelProto | None
    core: onnx.ModelProto | None
    after: onnx.ModelProto | None


def cut(model: onnx.ModelProto) -> Stages:
    core = core_nodes(model)
    if not core:
        return Stages(editing.with_outputs(model, [v.name for v in model.graph.output]), None, None)
    [fed] = editing.inputs(model)
    inside = {name for node in core for name in node.output}
    # Constants, and sizes worked out from them, are made again in each stage that needs them.
    varying, later = {fed.name}, set(inside)
    for node in model.graph.node:
        sources = set(editing.reads(node))
        if sources & varying:
            varying.update(node.output)
        if sources & later:
            later.update(node.output)
    tail = [node for node in model.graph.node if set(node.output) & (later - inside)]
    outputs = [value.name for value in model.graph.output]

    def crossing(nodes: list[onnx.NodeProto], extra: list[str], among: set[str]) -> list[str]:
        names = [name for node in nodes for name in editing.reads(node)] + extra
        return [name for name in dict.fromkeys(names) if name in among]

    def described(names: list[str]) -> list[onnx.ValueInfoProto]:
        return [onnx.ValueInfoProto(name=name) for name in names]

    entering = described(crossing(core, [], varying - later - {fed.name}))
    leaving = described(crossing(tail, outputs, inside))
    remaining = described([name for name in outputs if name not in inside])
    return Stages(
        editing.extract(model, [fed], entering) if entering else None,
        editing.extract(model, [fed, *entering], leaving),
        editing.extract(model, [fed, *leaving], remaining) if remaining else None,
    )
