"""Cut a graph into the scaling before its layers, the layers, and the scaling after them.

Only the layers may run in a low precision: bfloat16 would round 288.4 K to 288. Runtimes fuse the
scaling into the neighbouring convolution whatever their settings say, so the graph is cut into
separate graphs.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import onnx

from . import editing

_SMALL_MATRIX = 1024
"""A product with a matrix of up to this many values counts as scaling, and not as a layer."""


def core_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the graph's core: its layers, and every node that lies between two of them."""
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
    """The three graphs that run one after the other. Each is None if it has nothing to do.

    The tensors that pass between them have no type yet.
    """

    before: onnx.ModelProto | None
    core: onnx.ModelProto | None
    after: onnx.ModelProto | None


def cut(model: onnx.ModelProto) -> Stages:
    """Cut a graph into its stages. A graph without layers becomes the first stage as a whole."""
    core = core_nodes(model)
    if not core:
        whole = editing.with_outputs(model, [value.name for value in model.graph.output])
        return Stages(whole, None, None)
    [model_input] = editing.inputs(model)
    made_in_core = {name for node in core for name in node.output}
    # Find the tensors that depend on the input, and those that depend on the core. All others are
    # constants or computed from constants, and are made again in each stage that needs them.
    from_input = {model_input.name}
    from_core = set(made_in_core)
    for node in model.graph.node:
        sources = set(editing.reads(node))
        if sources & from_input:
            from_input.update(node.output)
        if sources & from_core:
            from_core.update(node.output)
    nodes_after = [
        node for node in model.graph.node if set(node.output) & (from_core - made_in_core)
    ]
    outputs = [value.name for value in model.graph.output]

    def crossing(nodes: list[onnx.NodeProto], extra: list[str], among: set[str]) -> list[str]:
        """Return the tensors in `among` that the `nodes` read or that `extra` names, each once."""
        names = [name for node in nodes for name in editing.reads(node)] + extra
        return [name for name in dict.fromkeys(names) if name in among]

    def untyped(names: list[str]) -> list[onnx.ValueInfoProto]:
        return [onnx.ValueInfoProto(name=name) for name in names]

    into_core = untyped(crossing(core, [], from_input - from_core - {model_input.name}))
    out_of_core = untyped(crossing(nodes_after, outputs, made_in_core))
    remaining = untyped([name for name in outputs if name not in made_in_core])
    return Stages(
        editing.extract(model, [model_input], into_core) if into_core else None,
        editing.extract(model, [model_input, *into_core], out_of_core),
        editing.extract(model, [model_input, *out_of_core], remaining) if remaining else None,
    )
