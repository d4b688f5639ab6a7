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

_AXES_AS_INPUT = 18
"""From this operator set on, a reduction takes its axes as an input."""

OPSET = 13
"""The oldest ONNX operator set in which the nodes that are made here have the intended meaning."""

_SMALL_CONSTANT = 4096
"""Constants of up to this many values are compared with each other, to share equal ones."""

_RANDOM_OPERATORS = ("Random", "Dropout", "Bernoulli", "Multinomial")
"""Operators whose names begin like this may give different results for equal inputs."""

Dimensions = Sequence[int | str | None]


def opset(model: onnx.ModelProto) -> int:
    """Return the model's version of the standard ONNX operator set, or 0 if it names none."""
    return max(
        (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")),
        default=0,
    )


def inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that must be fed, without the weights that older files list as inputs."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def dimensions(value: onnx.ValueInfoProto) -> list[int | None]:
    """Return a tensor's sizes, with None for each size that is not fixed."""
    sizes = (dimension.dim_value for dimension in value.type.tensor_type.shape.dim)
    return [size if size > 0 else None for size in sizes]


def floats(name: str, shape: Dimensions | None = None) -> onnx.ValueInfoProto:
    """Return the declaration of a float32 tensor, for a graph's inputs or outputs."""
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the names of the tensors that a node reads, including those that its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            for inner in graph.node:
                yield from reads(inner)


def constant(model: onnx.ModelProto, name: str) -> Any:
    """Return the values of a small tensor that is stored in the graph, or None if it is computed."""
    for tensor in model.graph.initializer:
        if tensor.name == name:
            return onnx.numpy_helper.to_array(tensor)
    for node in model.graph.node:
        if node.op_type == "Constant" and name in node.output:
            value = onnx.helper.get_attribute_value(node.attribute[0])
            is_tensor = isinstance(value, onnx.TensorProto)
            return onnx.numpy_helper.to_array(value) if is_tensor else np.array(value)
    return None


def extract(
    model: onnx.ModelProto,
    given: Iterable[onnx.ValueInfoProto],
    wanted: Sequence[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """Return the part of a model that computes the `wanted` tensors from the `given` ones."""
    given_by_name = {value.name: value for value in given}
    needed = {value.name for value in wanted}
    nodes = []
    for node in reversed(model.graph.node):
        if any(name in needed and name not in given_by_name for name in node.output):
            nodes.append(node)
            needed.update(reads(node))
    part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    part.graph.name = model.graph.name
    part.graph.node.extend(reversed(nodes))
    part.graph.input.extend(value for name, value in given_by_name.items() if name in needed)
    part.graph.output.extend(wanted)
    part.graph.initializer.extend(
        tensor for tensor in model.graph.initializer if tensor.name in needed
    )
    return part


def share_equal_work(model: onnx.ModelProto) -> None:
    """Change the model so that nodes read only the first of several equal tensors.

    The members' scaled predictors are an example. The nodes that become unused are not removed.
    """
    first: dict[object, str] = {}  # The first tensor with each content or each computation.
    replacements: dict[str, str] = {}  # For each tensor, the equal tensor to read in its place.
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= _SMALL_CONSTANT:
            array = numpy_helper.to_array(tensor)
            replacements[tensor.name] = first.setdefault(
                (tensor.data_type, array.shape, array.tobytes()), tensor.name
            )
    for node in model.graph.node:
        node.input[:] = [replacements.get(name, name) for name in node.input]
        if node.op_type == "Identity":
            replacements[node.output[0]] = node.input[0]
        elif not node.op_type.startswith(_RANDOM_OPERATORS):
            attributes = (attribute.SerializeToString() for attribute in node.attribute)
            key = node.op_type, *node.input, *attributes
            for index, name in enumerate(node.output):
                if name:
                    replacements[name] = first.setdefault((key, index, len(node.output)), name)
                else:  # An optional output that is left out has an empty name.
                    replacements[name] = name


def with_outputs(model: onnx.ModelProto, names: Collection[str]) -> onnx.ModelProto:
    """Return a copy of the model that computes only the outputs with these names."""
    return extract(
        model, inputs(model), [value for value in model.graph.output if value.name in names]
    )


class Builder:
    """A graph under construction. Its methods take and return tensors by their names."""

    def __init__(self, version: int) -> None:
        self._version = max(version, OPSET)
        self._model = onnx.ModelProto(ir_version=8)
        self._model.graph.name = "terrasigma"
        self._domains = {"": self._version}
        self._count = 0

    def _new_name(self, stem: str) -> str:
        """Return a name that no other tensor of the graph has."""
        self._count += 1
        return f"{stem}.{self._count}"

    def add(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add a node, and return its output. An operand that is not a name becomes a constant."""
        graph = self._model.graph
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                array = np.asarray(operand)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                operand = self._new_name("constant")
                graph.initializer.append(numpy_helper.from_array(array, operand))
            names.append(operand)
        result = self._new_name(operator)
        graph.node.append(helper.make_node(operator, names, [result], result, **attributes))
        return result

    def reduce_channels(self, operator: str, tensor: str) -> str:
        """Return a tensor of one channel, made by an operator such as ReduceMin."""
        if self._version >= _AXES_AS_INPUT:
            return self.add(operator, tensor, [1])
        return self.add(operator, tensor, axes=[1])

    def join(self, tensors: Sequence[str]) -> str:
        """Return a tensor that has the channels of all these tensors, one after the other."""
        return tensors[0] if len(tensors) == 1 else self.add("Concat", *tensors, axis=1)

    def channels(self, tensor: str, which: Sequence[int], total: int) -> str:
        """Return a tensor with the channels `which` of a tensor that has `total` channels."""
        if list(which) == list(range(total)):
            return tensor
        return self.add("Gather", tensor, list(which), axis=1)

    def linear(self, tensor: str, scale: Sequence[float], offset: Sequence[float]) -> str:
        """Return tensor × scale + offset. Each has one number for all channels, or one for each."""
        for operator, numbers, neutral in (("Mul", scale, 1), ("Add", offset, 0)):
            if any(number != neutral for number in numbers):
                tensor = self.add(operator, tensor, np.reshape(numbers, (1, -1, 1, 1)) * 1.0)
        return tensor

    def include(self, model: onnx.ModelProto, fed: str, name: str) -> dict[str, str]:
        """Add another model that reads the tensor `fed`. `name` is what messages call the model.

        Return a mapping from the names of the model's outputs to their names in this graph.
        """
        if opset(model) != self._version:
            try:
                model = onnx.version_converter.convert_version(model, self._version)
            except Exception as error:  # The converter passes on any error of its C++ code.
                raise ModelError(
                    f"{name} uses ONNX operator set {opset(model)}, which cannot be converted to "
                    f"{self._version}; export it again with that set."
                ) from error
        prefix = self._new_name("part") + "/"
        inner = onnx.compose.add_prefix_graph(model.graph, prefix)
        graph = self._model.graph
        graph.node.append(helper.make_node("Identity", [fed], [prefix + inputs(model)[0].name]))
        graph.node.extend(inner.node)
        graph.initializer.extend(inner.initializer)
        self._model.ir_version = max(self._model.ir_version, model.ir_version)
        self._domains |= {
            entry.domain: entry.version
            for entry in model.opset_import
            if entry.domain not in ("", "ai.onnx")
        }
        return {value.name: prefix + value.name for value in model.graph.output}

    def finish(
        self, fed: onnx.ValueInfoProto, outputs: Mapping[str, str], shape: Dimensions
    ) -> onnx.ModelProto:
        """Return the finished model, whose input is `fed`.

        `outputs` maps the name of each output to the tensor that it gives. All have this `shape`.
        """
        model = self._model
        model.opset_import.extend(helper.make_opsetid(*entry) for entry in self._domains.items())
        model.graph.node.extend(
            helper.make_node("Identity", [tensor], [name]) for name, tensor in outputs.items()
        )
        share_equal_work(model)
        return extract(model, [fed], [floats(name, shape) for name in outputs])
