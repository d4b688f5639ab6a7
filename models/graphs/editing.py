"""Build ONNX graphs around other graphs, and take parts out of them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.compose
import onnx.version_converter
from onnx import helper, numpy_helper

from ..errors import ModelError

OPSET = 13
"""The oldest operator set in which the nodes made here mean what they are meant to."""

_SMALL_CONSTANT = 4096
_RANDOM = ("Random", "Dropout", "Bernoulli", "Multinomial")

Dimensions = Sequence[int | str | None]


def opset(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that must be fed. Older files list their weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def dimensions(value: onnx.ValueInfoProto) -> list[int | None]:
    """A tensor's sizes, with None for those that are free."""
    sizes = (dimension.dim_value for dimension in value.type.tensor_type.shape.dim)
    return [size if size > 0 else None for size in sizes]


def floats(name: str, shape: Dimensions | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The tensors that a node reads, those that its subgraphs read included."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            for inner in graph.node:
                yield from reads(inner)


def extract(
    model: onnx.ModelProto,
    given: Iterable[onnx.ValueInfoProto],
    wanted: Sequence[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """The part of a model that computes the `wanted` tensors from the `given` ones."""
    known = {value.name: value for value in given}
    needed = {value.name for value in wanted}
    nodes = []
    for node in reversed(model.graph.node):
        if any(name in needed and name not in known for name in node.output):
            nodes.append(node)
            needed.update(reads(node))
    part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    part.graph.name = model.graph.name
    part.graph.node.extend(reversed(nodes))
    part.graph.input.extend(value for name, value in known.items() if name in needed)
    part.graph.output.extend(wanted)
    part.graph.initializer.extend(t for t in model.graph.initializer if t.name in needed)
    return part


def share_equal_work(model: onnx.ModelProto) -> None:
    """Make nodes read the first of several equal results, such as the members' scaled predictors."""
    first: dict[object, str] = {}
    same: dict[str, str] = {}
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= _SMALL_CONSTANT:
            array = numpy_helper.to_array(tensor)
            same[tensor.name] = first.setdefault(
                (tensor.data_type, array.shape, array.tobytes()), tensor.name
            )
    for node in model.graph.node:
        node.input[:] = [same.get(name, name) for name in node.input]
        if node.op_type == "Identity":
            same[node.output[0]] = node.input[0]
        elif not node.op_type.startswith(_RANDOM):
            key = node.op_type, *node.input, *(a.SerializeToString() for a in node.attribute)
            for index, name in enumerate(node.output):
                same[name] = (
                    first.setdefault((key, index, len(node.output)), name) if name else name
                )


def with_outputs(model: onnx.ModelProto, names: Collection[str]) -> onnx.ModelProto:
    return extract(model, inputs(model), [v for v in model.graph.output if v.name in names])


class Builder:
    """A graph under construction. Tensors are names; any other operand becomes a constant."""

    def __init__(self, version: int) -> None:
        self._version = max(version, OPSET)
        self._model = onnx.ModelProto(ir_version=8)
        self._model.graph.name = "terrasigma"
        self._domains = {"": self._version}
        self._count = 0

    def _fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}.{self._count}"

    def add(self, operator: str, *operands: Any, **attributes: Any) -> str:
        graph, names = self._model.graph, []
        for operand in operands:
            if not isinstance(operand, str):
                array = np.asarray(operand)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                operand = self._fresh("constant")
                graph.initializer.append(numpy_helper.from_array(array, operand))
            names.append(operand)
        result = self._fresh(operator)
        graph.node.append(helper.make_node(operator, names, [result], result, **attributes))
        return result

    def join(self, tensors: Sequence[str]) -> str:
        """The tensors' channels, one after the other."""
        return tensors[0] if len(tensors) == 1 else self.add("Concat", *tensors, axis=1)

    def channels(self, tensor: str, which: Sequence[int], total: int) -> str:
        if list(which) == list(range(total)):
            return tensor
        return self.add("Gather", tensor, list(which), axis=1)

    def linear(self, tensor: str, scale: Sequence[float], offset: Sequence[float]) -> str:
        """tensor × scale + offset, with one number for all channels or one for each."""
        for operator, numbers, neutral in (("Mul", scale, 1), ("Add", offset, 0)):
            if any(number != neutral for number in numbers):
                tensor = self.add(operator, tensor, np.reshape(numbers, (1, -1, 1, 1)) * 1.0)
        return tensor

    def include(self, model: onnx.ModelProto, fed: str, name: str) -> dict[str, str]:
        """Run another model on the tensor `fed`, and return its outputs by their own names."""
        if opset(model) != self._version:
            try:
                model = onnx.version_converter.convert_version(model, self._version)
            except Exception as error:  # the converter raises whatever its C++ does
                raise ModelError(
                    f"{name} uses ONNX operator set {opset(model)}, which cannot be converted to "
                    f"{self._version} ({error}); export it again with that set."
                ) from error
        prefix = self._fresh("part") + "/"
        inner = onnx.compose.add_prefix_graph(model.graph, prefix)
        graph = self._model.graph
        graph.node.append(helper.make_node("Identity", [fed], [prefix + inputs(model)[0].name]))
        graph.node.extend(inner.node)
        graph.initializer.extend(inner.initializer)
        self._model.ir_version = max(self._model.ir_version, model.ir_version)
        self._domains |= {
            o.domain: o.version for o in model.opset_import if o.domain not in ("", "ai.onnx")
        }
        return {value.name: prefix + value.name for value in model.graph.output}

    def finish(
        self, fed: onnx.ValueInfoProto, outputs: Mapping[str, str], shape: Dimensions
    ) -> onnx.ModelProto:
        """The model from `fed` to `outputs`: tensors of this `shape`, by the names to give them."""
        model = self._model
        model.opset_import.extend(helper.make_opsetid(*entry) for entry in self._domains.items())
        model.graph.node.extend(
            helper.make_node("Identity", [tensor], [name]) for name, tensor in outputs.items()
        )
        share_equal_work(model)
        return extract(model, [fed], [floats(name, shape) for name in outputs])
