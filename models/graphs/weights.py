"""Large weights are held once, outside the graphs, which then cost nothing to copy and to cut.

In a graph, such a weight is a stub that names its values by their hash. The values last for as long
as someone holds the arrays that `set_aside` returned.
"""

from __future__ import annotations

import hashlib
import math
from typing import Any
from weakref import WeakValueDictionary

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

LARGE = 1 << 18
"""In bytes."""

_held = WeakValueDictionary[str, NDArray[Any]]()


def set_aside(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[NDArray[Any]]]:
    """The model with stubs, and their values. The original is spoilt."""
    arrays = []
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and 4 * math.prod(tensor.dims) >= LARGE:
            array = numpy_helper.to_array(tensor)
            key = f"{hashlib.sha256(array.data).hexdigest()}-{'-'.join(map(str, array.shape))}"
            arrays.append(_held.setdefault(key, array))
            stub = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            stub.data_location = onnx.TensorProto.EXTERNAL
            stub.external_data.add(key="location", value=key)
            tensor.CopyFrom(stub)
    # A message never gives memory back, so a new one is made.
    return onnx.ModelProto.FromString(model.SerializeToString()), arrays


def stubs(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [t for t in model.graph.initializer if t.data_location == onnx.TensorProto.EXTERNAL]


def values(tensor: onnx.TensorProto) -> NDArray[Any]:
    """Of any weight, be it a stub or not."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return _held[tensor.external_data[0].value]
    return numpy_helper.to_array(tensor)


def filled(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that holds its values itself."""
    whole = onnx.ModelProto()
    whole.CopyFrom(model)
    for tensor in stubs(whole):
        tensor.raw_data = values(tensor).tobytes()
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return whole


def size(model: onnx.ModelProto) -> int:
    """In bytes, with the stubs' values."""
    return model.ByteSize() + sum(values(tensor).nbytes for tensor in stubs(model))
