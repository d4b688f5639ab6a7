"""Convert the layers of a graph to float16, for a GPU."""

from __future__ import annotations

import onnx
import onnx.compose
from onnx import helper

from . import editing, weights
from .stages import core_nodes, cut

_PREFIX = "float16/"


def to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the graph with its layers in float16, and the scaling around them still in float32.

    The converter sees only the layers. Given the whole graph, it rounds some of the scaled values
    too, even those of nodes that it is told to leave alone, and 288.4 K becomes 288.5.
    """
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    whole = weights.filled(editing.with_outputs(model, [own.name for own in model.graph.output]))
    if (core := cut(whole).core) is None:
        return whole
    inferred = onnx.shape_inference.infer_shapes(whole).graph
    types = {own.name: own.type.tensor_type.elem_type for own in inferred.value_info}
    for value in (*core.graph.input, *core.graph.output):
        element_type = types.get(value.name) or onnx.TensorProto.FLOAT
        value.CopyFrom(helper.make_tensor_value_info(value.name, element_type, None))
    for number, node in enumerate(core.graph.node):
        node.name = f"node{number}"
    converted = OnnxModel(
        convert_float_to_float16(
            onnx.ModelProto.FromString(core.SerializeToString()), keep_io_types=True
        )
    )
    converted.topological_sort()
    narrow = onnx.compose.add_prefix_graph(converted.model.graph, _PREFIX)

    # The other nodes go before the layers, unless they depend on them.
    from_core = {name for node in core_nodes(whole) for name in node.output}
    before, after = [], []
    for node in whole.graph.node:
        if from_core.isdisjoint(editing.reads(node)) and from_core.isdisjoint(node.output):
            before.append(node)
        elif from_core.isdisjoint(node.output):
            after.append(node)
            from_core.update(node.output)
    into = [helper.make_node("Identity", [v.name], [_PREFIX + v.name]) for v in core.graph.input]
    out = [helper.make_node("Identity", [_PREFIX + v.name], [v.name]) for v in core.graph.output]
    joined = onnx.ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import)
    joined.graph.name = whole.graph.name
    joined.graph.node.extend([*before, *into, *narrow.node, *out, *after])
    joined.graph.initializer.extend([*whole.graph.initializer, *narrow.initializer])
    return editing.extract(joined, editing.inputs(whole), whole.graph.output)
