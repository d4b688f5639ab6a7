"""Run a network on a patch of a tile, and get the values that the whole tile has there.

For convolutions, some context around the patch is enough. But a bilinear resize with
`align_corners`, as in the biomass UNet, samples at places that depend on the size of its input.
Here each such resize is told where the patch lies in the tile, so that it samples at the same
places as it would for the whole tile.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from . import editing
from .footprint import Footprint
from .sessions import Session
from .stages import Stages
from .tensors import PREDICTORS

_ALIGNED_CORNERS = ("coordinate_transformation_mode", b"align_corners")

_WHOLE_TILE_OPERATORS = re.compile(
    r"Global|Reduce|(Instance|Group|Layer|MeanVariance)Normalization|Softmax|Attention|CumSum"
)
"""This matches the operators whose result at one pixel may depend on all pixels of the tile."""


def can_run_on_patches(stages: Stages, footprint: Footprint) -> bool:
    """Return whether a patch with enough context gets the values that the whole tile has there."""
    if any(footprint.fixed) or any(footprint.margin) or footprint.zoom > 1:
        return False
    if footprint.remainder or footprint.is_square:
        return False
    graphs = filter(None, (stages.before, stages.core))
    return not any(
        _WHOLE_TILE_OPERATORS.match(node.op_type) for graph in graphs for node in graph.graph.node
    )


def patch_step(footprint: Footprint) -> int:
    """Return the step, in pixels, to which patches are aligned.

    A patch begins at a multiple of the step, and is smaller than the tile by such a multiple. Its
    pixels are then pooled in the same groups as in the tile.
    """
    return math.ceil(32 / footprint.multiple) * footprint.multiple


class PatchSession:
    """Runs a network in float32 on patches of tiles whose `shape` is (batch, band, row, column)."""

    def __init__(
        self,
        graph: onnx.ModelProto,
        name: str,
        footprint: Footprint,
        shape: Sequence[int],
        threads: int,
    ) -> None:
        graph = editing.with_outputs(graph, [value.name for value in graph.graph.output])
        resizes = [
            (node, attribute)
            for node in graph.graph.node
            for attribute in node.attribute
            if node.op_type == "Resize" and (attribute.name, attribute.s) == _ALIGNED_CORNERS
        ]
        self._tile_size = np.array(shape[2:])
        self._resize_count = len(resizes)
        if resizes:
            tensors = [tensor for node, _ in resizes for tensor in (node.input[0], node.output[0])]
            self._measure(graph, name, footprint, shape, tensors)
        # Each resize gets two new inputs of the graph: the region to sample, and its output's size.
        for number, (node, attribute) in enumerate(resizes):
            attribute.s = b"tf_crop_and_resize"
            node.input[1:] = f"region/{number}", "", f"size/{number}"
            size = onnx.helper.make_tensor_value_info(node.input[3], onnx.TensorProto.INT64, [4])
            graph.graph.input.extend([editing.floats(node.input[1], [8]), size])
        self._session = Session(graph, name, threads, keep_memory=False)

    def _measure(
        self,
        graph: onnx.ModelProto,
        name: str,
        footprint: Footprint,
        shape: Sequence[int],
        tensors: list[str],
    ) -> None:
        """Find each tensor's shape for a whole tile, and how it grows with the input's size.

        Both are worked out from runs on two small inputs.
        """
        probe = editing.with_outputs(graph, [value.name for value in graph.graph.output])
        for number, tensor in enumerate(tensors):
            probe.graph.node.append(onnx.helper.make_node("Shape", [tensor], [f"shape/{number}"]))
            probe.graph.output.add(name=f"shape/{number}")
        session = Session(probe, name, optimise=False)
        step = patch_step(footprint)
        small = footprint.fit(step, 0) + self._tile_size % step
        measured = []
        for sides in (small, small + step):
            results = session({PREDICTORS: np.zeros((*shape[:2], *sides), np.float32)})
            measured.append(np.array([results[f"shape/{n}"] for n in range(len(tensors))]))
        # These two arrays have the axes (resize, its input or its output, dimension).
        small_shapes = measured[0].reshape(-1, 2, 4)
        growth = ((measured[1] - measured[0]) / step).reshape(-1, 2, 4)
        self._growth = growth[..., 2:]
        self._tile_shapes = small_shapes + growth * [0, 0, *(self._tile_size - small)]

    def __call__(self, patch: Any, corner: tuple[int, int]) -> dict[str, Any]:
        """Return the outputs for a patch that begins at `corner`, the tile's (row, column)."""
        inputs = {PREDICTORS: np.ascontiguousarray(patch)}
        for number in range(self._resize_count):
            # In these arrays, row 0 is the resize's input and row 1 is its output.
            tile_sizes = self._tile_shapes[number, :, 2:]
            growth = self._growth[number]
            patch_sizes = tile_sizes - growth * (self._tile_size - patch.shape[2:])
            offsets = growth * corner
            # Find where the tile samples its input for the patch's first and last output pixel.
            ends = np.array([offsets[1], offsets[1] + patch_sizes[1] - 1])
            places = ends * (tile_sizes[0] - 1) / (tile_sizes[1] - 1) - offsets[0]
            # A place beyond the input gives 0, so rounding must not push the tile's end over it.
            start, end = places / np.maximum(patch_sizes[0] - 1, 1) * (1 - 1e-6)
            inputs[f"region/{number}"] = np.array([0, 0, *start, 1, 1, *end], np.float32)
            inputs[f"size/{number}"] = np.array(
                [*self._tile_shapes[number, 1, :2], *patch_sizes[1]], np.int64
            )
        return self._session(inputs)
