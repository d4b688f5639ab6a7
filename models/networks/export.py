"""Export a PyTorch module to ONNX, and check that both give the same numbers."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ..errors import ModelError
from ..graphs.sessions import Session
from ..graphs.tensors import PREDICTORS

_OPSET = 17
_TOLERANCE = 1e-3
"""An exported output may differ by this share of its standard deviation over the sample."""


def export(module: nn.Module, outputs: Sequence[str], sample: Tensor) -> onnx.ModelProto:
    """Return a module's ONNX graph, which takes any batch size, height and width.

    Its input is `predictors`, as (batch, band, row, column), and `outputs` names its results.
    The module is traced on a part of the sample and checked on the whole, so the check also
    shows that no size has become fixed in the graph.
    """
    module.eval()
    free_axes = {0: "batch", 2: "height", 3: "width"}
    part = sample[:1, :, : sample.shape[2] * 3 // 4 + 1, : sample.shape[3] * 3 // 4 + 1]
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        # The TorchScript exporter is deprecated, but takes 0.1 s where its successor takes 4 to 8.
        torch.onnx.export(
            module,
            (part,),
            file,  # type: ignore[arg-type]
            input_names=[PREDICTORS],
            output_names=list(outputs),
            dynamic_axes=dict.fromkeys([PREDICTORS, *outputs], free_axes),
            opset_version=_OPSET,
            dynamo=False,
        )
        expected = module(sample)
    graph = onnx.load_model_from_string(file.getvalue())
    results = Session(graph, "The exported model")({PREDICTORS: sample.numpy()})
    for name, tensor in zip(outputs, expected, strict=True):
        allowed = _TOLERANCE * float(tensor.std(correction=0))
        if not np.allclose(results[name], tensor.numpy(), rtol=1e-4, atol=allowed + 1e-12):
            raise ModelError(
                f"The exported network differs from PyTorch's in {name}, so it was not saved; "
                "update torch and onnxruntime, and try again."
            )
    return graph
