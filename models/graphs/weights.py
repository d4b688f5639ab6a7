"""Hold large weights once, outside the graphs, so that graphs are cheap to copy and to cut.

In a graph, such a weight is a stub that names its values by their hash. The values stay in memory
for as long as someone holds the arrays that `set_aside` returned.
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
"""A float32 weight of at least this many bytes is held outside its graph."""

_arrays_by_hash = WeakValueDictionary[str, NDArray[Any]]()


def set_aside(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[NDArray[Any]]]:
    """Return the model with stubs for its large weights, and the arrays of those weights.

    The model that is passed in is changed, and should not be used afterwards.
    """
    arrays = []
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and 4 * math.prod(tensor.dims) >= LARGE:
            array = numpy_helper.to_array(tensor)
            key = f"{hashlib.sha256(array.data).hexdigest()}-{'-'.join(map(str, array.shape))}"
            arrays.append(_arrays_by_hash.setdefault(key, array))
            stub = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            stub.data_location = onnx.TensorProto.EXTERNAL
            stub.external_data.add(key="location", value=key)
            tensor.CopyFrom(stub)
    # A protobuf message does not free the memory of what it once held, so a new one is made.
    return onnx.ModelProto.FromString(model.SerializeToString()), arrays


def stubs(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Return the model's weights whose values are held outside it."""
    return [
        tensor
        for tensor in model.graph.initializer
        if tensor.data_location == onnx.TensorProto.EXTERNAL
    ]


def values(tensor: onnx.TensorProto) -> NDArray[Any]:
    """Return the values of a weight, whether it is a stub or not."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return _arrays_by_hash[tensor.external_data[0].value]
    return numpy_helper.to_array(tensor)


def filled(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of the model in which each stub is replaced by its values."""
    whole = onnx.ModelProto()
    whole.CopyFrom(model)
    for tensor in stubs(whole):
        tensor.raw_data = values(tensor).tobytes()
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return whole


def size(model: onnx.ModelProto) -> int:
    """Return the model's size in bytes, including the values of its stubs."""
    return model.ByteSize() + sum(values(tensor).nbytes for tensor in stubs(model))
