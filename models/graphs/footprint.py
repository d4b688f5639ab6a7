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


@dataclass(frozen=True)
class Footprint:
    batch: int | None
    fixed: tuple[int | None, int | None]
    """The height and width of a tile, where the network fixes them."""
    multiple: int
    minimum: int
    """Otherwise a tile's side must divide by `multiple`, and be at least `minimum`."""
    margin: tuple[int, int]
    """How many rows and columns on each side of a tile are not in the output."""
    zoom: int
    """How many output pixels lie along an input pixel."""
    channels: dict[str, int]
    costs: dict[str, float]
    peak: float
    """Per input pixel: each layer's operations, and the values in the largest layer."""

    @property
    def flops(self) -> float:
        return sum(self.costs.values())

    def fit(self, side: int, axis: int) -> int:
        """The smallest side that the network takes and that is at least `side`."""
        return self.fixed[axis] or -(-max(side, self.minimum) // self.multiple) * self.multiple


def measure(graph: onnx.ModelProto, name: str, threads: int) -> Footprint:
    batch, bands, height, width = editing.dimensions(editing.inputs(graph)[0])
    layers = [node for node in graph.graph.node if node.op_type in ("Conv", "ConvTranspose")]
    outputs = [value.name for value in graph.graph.output]
    watched = {tensor for node in layers for tensor in (*node.input[:2], node.output[0])}
    probe = editing.with_outputs(graph, outputs)
    for tensor in sorted(watched | set(outputs)):
        probe.graph.node.append(onnx.helper.make_node("Shape", [tensor], [f"shape/{tensor}"]))
        probe.graph.output.add(name=f"shape/{tensor}")
    session = Session(probe, name, threads, optimise=False)
    errors: list[ModelError] = []

    @cache
    def shapes(side: int) -> dict[str, list[int]] | None:
        tile = np.zeros((batch or 1, bands or 1, height or side, width or side), np.float32)
        try:
            results = session({PREDICTORS: tile})
        except ModelError as error:
            errors.append(error)
            return None
        return {key: results[f"shape/{key}"].tolist() for key in watched | set(outputs)}

    def returned(side: int) -> list[int] | None:
        found = shapes(side)
        return (found and found[MEANS][2:]) or None

    base = next((side for side in TRIAL_SIZES if shapes(side)), 0)
    found, size = (shapes(base), returned(base)) if base else (None, None)
    if not found or not size:
        raise errors[-1]
    tile = height or base, width or base
    if any(len(found[output]) != 4 or found[output][2:] != size for output in outputs):
        raise ModelError(f"The outputs of {name} are not maps of one size; export it again.")

    if height and width:
        zoom, multiple, minimum = Fraction(max(1, size[0] // height)), 1, 1
    else:
        free = 0 if height is None else 1
        zoom, multiple = Fraction(size[free], base), base
        if size[free] % base and (doubled := returned(2 * base)):
            zoom = Fraction(doubled[free] - size[free], base)
        for step in (2**power for power in range(base.bit_length() - 1)):
            if (longer := returned(base + step)) and longer[free] - size[free] == step * zoom:
                multiple = step
                break
        smallest = returned(multiple)
        minimum = multiple if smallest and smallest[free] == multiple * zoom else base
    margins = [(side - out / zoom) / 2 for side, out in zip(tile, size, strict=True) if zoom]
    if size == [1, 1] or zoom.denominator != 1 or not zoom or any(m < 0 or m % 1 for m in margins):
        raise ModelError(
            f"{name} turns {tile[1]} × {tile[0]} pixels into {size[1]} × {size[0]}, which cannot "
            "be placed on the map; give a model that returns a value for each pixel."
        )

    pixels = (batch or 1) * tile[0] * tile[1]
    costs = {
        node.output[0]: 2 * math.prod(found[node.input[1]][1:]) * math.prod(found[places]) / pixels
        for node in layers
        for places in [node.output[0] if node.op_type == "Conv" else node.input[0]]
    }
    images = [found[tensor] for node in layers for tensor in (node.input[0], node.output[0])]
    return Footprint(
        batch=batch,
        fixed=(height, width),
        multiple=multiple,
        minimum=minimum,
        margin=(int(margins[0]), int(margins[1])),
        zoom=int(zoom),
        channels={output: found[output][1] for output in outputs},
        costs=costs,
        peak=max([(bands or 1) * pixels, *map(math.prod, images)]) / pixels,
    )
