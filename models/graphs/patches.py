"""Run a network on a patch of a tile, and get the values that the whole tile has there.

For convolutions, some context around the patch is enough. But a bilinear resize with
`align_corners`, as in the biomass UNet, samples at places that depend on the size of its input.
Here each such resize is told where the patch lies in the tile, and samples as the tile would.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from . import editing
from .footprint import Footprint
from .sessions import Session
from .tensors import PREDICTORS

_ALIGNED_CORNERS = ("coordinate_transformation_mode", b"align_corners")


def patch_step(footprint: Footprint) -> int:
    """A patch begins at a multiple of this, and is smaller than the tile by such a multiple.

    Its pixels are then pooled in the same groups as in the tile.
    """
    return max(32, footprint.multiple)


class PatchSession:
    """A network in float32, for patches of tiles with the shape (batch, band, row, column)."""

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
        self._tile, self._count = np.array(shape[2:]), len(resizes)
        if resizes:
            tensors = [tensor for node, _ in resizes for tensor in (node.input[0], node.output[0])]
            self._measure(graph, name, footprint, shape, tensors)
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
        """Find how each tensor's shape grows with the input, from two small inputs."""
        probe = editing.with_outputs(graph, [value.name for value in graph.graph.output])
        for number, tensor in enumerate(tensors):
            probe.graph.node.append(onnx.helper.make_node("Shape", [tensor], [f"shape/{number}"]))
            probe.graph.output.add(name=f"shape/{number}")
        session, step = Session(probe, name, optimise=False), patch_step(footprint)
        small = footprint.fit(step, 0) + self._tile % step
        found = []
        for sides in (small, small + step):
            results = session({PREDICTORS: np.zeros((*shape[:2], *sides), np.float32)})
            found.append(np.array([results[f"shape/{n}"] for n in range(len(tensors))]))
        # Both are arrays of (resize, input or output, dimension).
        first, growth = (own.reshape(-1, 2, 4) for own in (found[0], (found[1] - found[0]) / step))
        self._growth = growth[..., 2:]
        self._shapes = first + growth * [0, 0, *(self._tile - small)]

    def __call__(self, patch: Any, corner: tuple[int, int]) -> dict[str, Any]:
        """`corner` is the row and the column of the tile at which the patch begins."""
        fed = {PREDICTORS: np.ascontiguousarray(patch)}
        for number in range(self._count):
            in_tile, growth = self._shapes[number, :, 2:], self._growth[number]
            sizes, offsets = in_tile - growth * (self._tile - patch.shape[2:]), growth * corner
            # Where the tile samples its input for the patch's first and last output pixel.
            ends = np.array([offsets[1], offsets[1] + sizes[1] - 1])
            places = ends * (in_tile[0] - 1) / (in_tile[1] - 1) - offsets[0]
            # A place beyond the input gives 0, so rounding must not push the tile's end over it.
            start, end = places / (sizes[0] - 1) * (1 - 1e-6)
            fed[f"region/{number}"] = np.array([0, 0, *start, 1, 1, *end], np.float32)
            fed[f"size/{number}"] = np.array([*self._shapes[number, 1, :2], *sizes[1]], np.int64)
        return self._session(fed)
