"""A network's footprint: the tile sizes that it takes, what it returns, and what it costs.

It is measured by running the network on small tiles, since files do not state it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
import onnx

from ..errors import ModelError
from . import editing
from .sessions import Session
from .tensors import MEANS, PREDICTORS, TRIAL_SIZES

_POOLS = ("MaxPool", "AveragePool")


@dataclass(frozen=True)
class Footprint:
    """The shapes that a network takes and returns, and the work and memory that it needs."""

    batch: int | None
    """The number of tiles in a batch, where the network fixes it."""
    fixed: tuple[int | None, int | None]
    """The height and width of a tile, where the network fixes them."""
    multiple: int
    """A side that is not fixed must be a multiple of this."""
    minimum: int
    """A side that is not fixed must be at least this long."""
    margin: tuple[int, int]
    """How many rows and columns on each side of a tile are not in the output."""
    zoom: int
    """How many output pixels lie along an input pixel."""
    channels: dict[str, int]
    """The number of channels of each output."""
    costs: dict[str, float]
    """The operations per input pixel of each layer, by the name of the layer's output."""
    peak: float
    """The number of values per input pixel in the largest layer."""

    @property
    def flops(self) -> float:
        """The operations per input pixel of all layers together."""
        return sum(self.costs.values())

    def fit(self, side: int, axis: int) -> int:
        """Round `side` up to the next length that the network takes along this axis.

        If the network fixes the side, return the fixed one, even if it is smaller.
        """
        return self.fixed[axis] or -(-max(side, self.minimum) // self.multiple) * self.multiple


def _operations(layer: onnx.NodeProto, shapes: dict[str, list[int]]) -> int:
    """Return the multiplications and additions of a convolution, from its tensors' shapes."""
    # A convolution uses one filter for each output value, a transposed one for each input value.
    image = layer.output[0] if layer.op_type == "Conv" else layer.input[0]
    filter_size = math.prod(shapes[layer.input[1]][1:])
    return 2 * filter_size * math.prod(shapes[image])


def measure(graph: onnx.ModelProto, name: str, threads: int) -> Footprint:
    """Return a graph's footprint. Refuse a graph whose outputs cannot be placed on the map."""
    batch, bands, height, width = editing.dimensions(editing.inputs(graph)[0])
    layers = [node for node in graph.graph.node if node.op_type in ("Conv", "ConvTranspose")]
    outputs = [value.name for value in graph.graph.output]
    watched = {tensor for node in layers for tensor in (*node.input[:2], node.output[0])}
    pooled = {node.output[0] for node in graph.graph.node if node.op_type in _POOLS}
    watched |= pooled
    probe = editing.with_outputs(graph, outputs)
    for tensor in sorted(watched | set(outputs)):
        probe.graph.node.append(onnx.helper.make_node("Shape", [tensor], [f"shape/{tensor}"]))
        probe.graph.output.add(name=f"shape/{tensor}")
    session = Session(probe, name, threads, optimise=False)
    errors: list[ModelError] = []

    @cache
    def shapes(side: int) -> dict[str, list[int]] | None:
        """Return the watched tensors' shapes for a tile of this side, or None if the run fails."""
        tile = np.zeros((batch or 1, bands or 1, height or side, width or side), np.float32)
        try:
            results = session({PREDICTORS: tile})
        except ModelError as error:
            errors.append(error)
            return None
        return {key: results[f"shape/{key}"].tolist() for key in watched | set(outputs)}

    def output_size(side: int) -> list[int] | None:
        """Return the output's height and width for a tile of this side, or None if it has none."""
        tensor_shapes = shapes(side)
        if not tensor_shapes:
            return None
        return tensor_shapes[MEANS][2:] or None

    # The base is the smallest of the trial sides on which the network runs.
    base = next((side for side in TRIAL_SIZES if shapes(side)), 0)
    if not base:
        raise errors[-1]
    tensor_shapes = shapes(base)
    base_output = output_size(base)
    tile = height or base, width or base
    if not (tensor_shapes and base_output) or any(
        len(tensor_shapes[output]) != 4 or tensor_shapes[output][2:] != base_output
        for output in outputs
    ):
        raise ModelError(f"The outputs of {name} are not maps of one size; export it again.")

    if height and width:
        zoom = Fraction(max(1, base_output[0] // height))
        multiple = 1
        minimum = 1
    else:
        # Along an axis that is not fixed, see how the output grows with the input.
        free_axis = 0 if height is None else 1
        zoom = Fraction(base_output[free_axis], base)
        multiple = base
        if base_output[free_axis] % base and (doubled := output_size(2 * base)):
            zoom = Fraction(doubled[free_axis] - base_output[free_axis], base)
        for step in (2**power for power in range(base.bit_length() - 1)):
            longer = output_size(base + step)
            if longer and longer[free_axis] - base_output[free_axis] == step * zoom:
                multiple = step
                break
        smallest = output_size(multiple)
        minimum = multiple if smallest and smallest[free_axis] == multiple * zoom else base
        # ONNX Runtime pools a single pixel without complaint, but OpenVINO refuses to.
        pooled_shapes = [tensor_shapes[tensor] for tensor in pooled]
        sides = [shape[2 + free_axis] for shape in pooled_shapes if len(shape) == 4]
        minimum = max(minimum, base // max(1, min(sides, default=base)))
    margins = []
    if zoom:
        margins = [
            (side - output_side / zoom) / 2
            for side, output_side in zip(tile, base_output, strict=True)
        ]
    is_zoom_whole = zoom != 0 and zoom.denominator == 1
    are_margins_whole = all(margin >= 0 and margin % 1 == 0 for margin in margins)
    if base_output == [1, 1] or not is_zoom_whole or not are_margins_whole:
        raise ModelError(
            f"{name} turns {tile[1]} × {tile[0]} pixels into {base_output[1]} × {base_output[0]}, "
            "which cannot be placed on the map; give a model that returns a value for each pixel."
        )

    pixels = (batch or 1) * tile[0] * tile[1]
    costs = {node.output[0]: _operations(node, tensor_shapes) / pixels for node in layers}
    images = [
        tensor_shapes[tensor] for node in layers for tensor in (node.input[0], node.output[0])
    ]
    return Footprint(
        batch=batch,
        fixed=(height, width),
        multiple=multiple,
        minimum=minimum,
        margin=(int(margins[0]), int(margins[1])),
        zoom=int(zoom),
        channels={output: tensor_shapes[output][1] for output in outputs},
        costs=costs,
        peak=max([(bands or 1) * pixels, *map(math.prod, images)]) / pixels,
    )
