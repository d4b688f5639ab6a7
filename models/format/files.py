"""Read an ONNX file safely: it can run no code, and reach no file outside its folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper

from ..errors import ModelError

MAX_BYTES = 1500 << 20
"""The most bytes that all the models of a job may have together.

They are joined into one ONNX message, which holds at most 2 GB.
"""

_ALLOWED_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_OPERATORS_THAT_LOAD_CODE = ("EPContext", "Snpe")


def check_size(size: int, name: str) -> None:
    """Refuse weights of more than `MAX_BYTES`. Messages call their owner `name`."""
    if size > MAX_BYTES:
        raise ModelError(
            f"{name}: {size >> 20} MB of weights is over the limit of {MAX_BYTES >> 20} MB for one "
            "job; use smaller models, or predict with each model and merge the results."
        )


def check_file(path: str) -> None:
    """Refuse a path that does not lead to a file, or whose file is too large for a model."""
    if not os.path.exists(path):
        raise ModelError(f"{path} does not exist; check the name and the folder.")
    if not os.path.isfile(path):
        raise ModelError(f"{path} is not a file; give the model file itself.")
    check_size(os.path.getsize(path), path)


def _nodes_and_tensors(message: Any) -> Iterator[Any]:
    """Yield every node and tensor, however deep it lies in subgraphs, attributes or functions."""
    if isinstance(message, onnx.NodeProto | onnx.TensorProto):
        yield message
    if not isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                children = [value] if isinstance(value, Message) else value
                for child in children:
                    yield from _nodes_and_tensors(child)


def _weights_file(tensor: onnx.TensorProto, model: Path) -> Path:
    """Return the file that holds a tensor's values. It must lie in the model's folder."""
    location = external_data_helper.ExternalDataInfo(tensor).location
    file = (model.parent / location).resolve()
    if not file.is_relative_to(model.parent.resolve()):
        raise ModelError(
            f"{model.name} refers to {location}, which is outside its folder; "
            "keep a model's weights beside it."
        )
    if not file.is_file():
        raise ModelError(
            f"{model.name} needs its weights file {location}; put that file beside it."
        )
    return file


def read_onnx(path: str) -> tuple[onnx.ModelProto, list[str]]:
    """Return the model with all its weights loaded into it, and the files that were read."""
    check_file(path)
    file = Path(path)
    if file.suffix.lower() in (".pt", ".pth"):
        raise ModelError(
            f"{file.name} is a PyTorch checkpoint; "
            "convert it with “Import a model” (importmodel) first."
        )
    try:
        model = onnx.load_model_from_string(file.read_bytes())
        if not model.graph.output:
            raise DecodeError("it has no outputs")
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        parts = list(_nodes_and_tensors(model))
        for node in parts:
            if isinstance(node, onnx.NodeProto) and (
                node.domain not in _ALLOWED_DOMAINS or node.op_type in _OPERATORS_THAT_LOAD_CODE
            ):
                raise ModelError(
                    f"{file.name} uses {node.domain}.{node.op_type}, which needs outside code; "
                    "export it with standard ONNX operators."
                )
        external = [
            part
            for part in parts
            if isinstance(part, onnx.TensorProto) and external_data_helper.uses_external_data(part)
        ]
        weight_files = {_weights_file(tensor, file) for tensor in external}
        check_size(sum(weight_file.stat().st_size for weight_file in weight_files), path)
        for tensor in external:
            external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    except (DecodeError, OSError, ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"{path} cannot be read as an ONNX model ({error}); give a complete .onnx file."
        ) from error
    return model, [path, *map(str, weight_files)]


def metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}
