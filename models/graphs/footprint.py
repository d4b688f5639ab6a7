"""A network's footprint: the tile sizes that it takes, what it returns, and what it costs.

It is measured by running the network on small tiles, since files do not state it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np
import onnx

from ..errors import ModelError, RunFailure
from . import editing
from .sessions import Session, failure_on_every_side
from .sides import TRIAL_SIDES, Sides, find_sides
from .tensors import MEANS, PREDICTORS

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_POOLS = ("MaxPool", "AveragePool")
_ENLARGEMENTS = ("Resize", "Pad")

_Shapes = dict[str, list[int]]
"""The shapes of some tensors, by their names."""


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
    remainder: int = 0
    """What a side must have beyond a multiple, as the 1 in 8 n + 1."""
    is_square: bool = False
    """Whether the height and the width of a tile must be equal."""

    @property
    def flops(self) -> float:
        """The operations per input pixel of all layers together."""
        return sum(self.costs.values())

    def fit(self, side: int, axis: int) -> int:
        """Round `side` up to the next length that the network takes along this axis.

        If the network fixes the side, return the fixed one, even if it is smaller.
        """
        side = max(side, self.minimum)
        return self.fixed[axis] or side + (self.remainder - side) % self.multiple


def _operations(layer: onnx.NodeProto, shapes: _Shapes) -> int:
    """Return the multiplications and additions of a convolution, from its tensors' shapes."""
    # A convolution uses one filter for each output value, a transposed one for each input value.
    image = layer.output[0] if layer.op_type == "Conv" else layer.input[0]
    filter_size = math.prod(shapes[layer.input[1]][1:])
    return 2 * filter_size * math.prod(shapes[image])


class _Probe:
    """Runs a graph on tiles of zeros, and remembers the shapes of its layers and its outputs."""

    def __init__(self, graph: onnx.ModelProto, name: str, threads: int) -> None:
        self.batch, self.bands, height, width = editing.dimensions(editing.inputs(graph)[0])
        self.fixed = height, width
        self.outputs = [value.name for value in graph.graph.output]
        self._nodes = graph.graph.node
        self._axis = 3 if height else 2
        """The axis of the tensors along which the tile's side is free, if it is on any."""
        watched = set(self.outputs)
        for node in self.nodes(*_CONVOLUTIONS):
            watched.add(node.input[1])
        for node in self.nodes(*_CONVOLUTIONS, *_POOLS, *_ENLARGEMENTS):
            watched |= {node.input[0], node.output[0]}
        self._watched = sorted(watched)
        probe = editing.with_outputs(graph, self.outputs)
        for tensor in self._watched:
            probe.graph.node.append(onnx.helper.make_node("Shape", [tensor], [f"shape/{tensor}"]))
            probe.graph.output.add(name=f"shape/{tensor}")
        self._session = Session(probe, name, threads, optimise=False)
        self._shapes: dict[tuple[int, int], _Shapes] = {}
        self._errors: list[RunFailure] = []

    def nodes(self, *operators: str) -> list[onnx.NodeProto]:
        return [node for node in self._nodes if node.op_type in operators]

    def tile(self, side: int) -> tuple[int, int]:
        """Return the height and the width of the tile whose free sides are `side`."""
        return self.fixed[0] or side, self.fixed[1] or side

    def shapes(self, tile: tuple[int, int]) -> _Shapes:
        """Return the tensors' shapes for a tile. There are none if the run fails."""
        if tile not in self._shapes:
            zeros = np.zeros((self.batch or 1, self.bands or 1, *tile), np.float32)
            try:
                results = self._session({PREDICTORS: zeros})
            except RunFailure as error:
                self._errors.append(error)
                self._shapes[tile] = {}
            else:
                self._shapes[tile] = {k: results[f"shape/{k}"].tolist() for k in self._watched}
        return self._shapes[tile]

    def length(self, tensor: str, side: int) -> int:
        """Return a tensor's side for a tile of this side, or 0 if that gives no such image."""
        shape = self.shapes(self.tile(side)).get(tensor, [])
        return shape[self._axis] if len(shape) == 4 else 0

    def first_side(self) -> int:
        """Return the first of the trial sides on which the graph runs."""
        for side in TRIAL_SIDES:
            if self.shapes(self.tile(side)):
                return side
        if all(self.fixed):
            raise self._errors[0]
        raise failure_on_every_side(self._session.name, self._errors[0])


def _hidden_multiple(probe: _Probe, base: int) -> int:
    """Return the multiple to which a network crops the tile, although its output has the full size.

    Such a network enlarges its result in the end, which would stretch it on the map. The crop shows
    where the tile is cut into patches, or in what is enlarged. Halving and doubling do not count,
    because UNets make up for an odd pixel.
    """
    suspects = [
        node.output[0]
        for node in probe.nodes("Conv")
        if 0 < 3 * probe.length(node.output[0], base) <= probe.length(node.input[0], base) == base
    ]
    full = probe.length(MEANS, base)
    suspects += [
        node.input[0]
        for node in probe.nodes(*_ENLARGEMENTS)
        if 1 < probe.length(node.input[0], base) < probe.length(node.output[0], base) == full
        and abs(2 * probe.length(node.input[0], base) - full) > 1
    ]
    multiple = 1
    for tensor in suspects:
        length = partial(probe.length, tensor)
        sides = find_sides(length, base)
        if sides and sides.base % sides.step == 0 and length(sides.base - 1) < length(sides.base):
            multiple = math.lcm(multiple, sides.step)
    return multiple


def _free_sides(probe: _Probe, start: int) -> Sides | None:
    """Return the sides that suit a network, or None if its output does not grow with the tile."""
    sides = None if all(probe.fixed) else find_sides(partial(probe.length, MEANS), start)
    if sides is None or sides.base % sides.step:
        return sides
    step = math.lcm(sides.step, _hidden_multiple(probe, sides.base))
    base = sides.base + -sides.base % step
    return Sides(base, step, sides.zoom) if probe.length(MEANS, base) else sides


def _shortest_side(probe: _Probe, sides: Sides) -> int:
    """Return the shortest free side that a network is known to take."""
    takes_one_step = probe.length(MEANS, sides.step) == sides.step * sides.zoom
    # ONNX Runtime pools a single pixel without complaint, but OpenVINO refuses to.
    pooled = [probe.length(node.output[0], sides.base) for node in probe.nodes(*_POOLS)]
    for_pools = sides.base // min(filter(None, pooled), default=sides.base)
    return max(sides.step if takes_one_step else sides.base, for_pools)


def _is_square(probe: _Probe, sides: Sides) -> bool:
    """Return whether a network takes only square tiles, as some vision transformers do."""
    if any(probe.fixed) or not probe.nodes("Reshape"):
        return False
    return not probe.shapes((sides.base, sides.base + sides.step))


def measure(graph: onnx.ModelProto, name: str, threads: int) -> Footprint:
    """Return a graph's footprint. Refuse a graph whose outputs cannot be placed on the map."""
    probe = _Probe(graph, name, threads)
    start = probe.first_side()
    sides = _free_sides(probe, start)
    tile = probe.tile(sides.base if sides else start)
    shapes = probe.shapes(tile)
    size = shapes.get(MEANS, [])[2:]
    if len(size) != 2 or any(shapes[output][2:] != size for output in probe.outputs):
        raise ModelError(f"The outputs of {name} are not maps of one size; export it again.")

    # A file may declare free sides for a network that runs on one size only.
    has_one_size = not sides and (all(probe.fixed) or not probe.length(MEANS, start + 1))
    zoom = sides.zoom if sides else Fraction(max(1, size[0] // tile[0]))
    margins = [(side - length / zoom) / 2 for side, length in zip(tile, size, strict=True)]
    are_pixels_whole = zoom.denominator == 1 and all(m >= 0 and m % 1 == 0 for m in margins)
    if size == [1, 1] or not (sides or has_one_size) or not are_pixels_whole:
        raise ModelError(
            f"{name} turns {tile[1]} × {tile[0]} pixels into {size[1]} × {size[0]}, "
            "which cannot be placed on the map; give a model that returns a value for each pixel."
        )

    layers = probe.nodes(*_CONVOLUTIONS)
    pixels = (probe.batch or 1) * tile[0] * tile[1]
    images = [shapes[tensor] for node in layers for tensor in (node.input[0], node.output[0])]
    return Footprint(
        batch=probe.batch,
        fixed=tile if has_one_size else probe.fixed,
        multiple=sides.step if sides else 1,
        minimum=_shortest_side(probe, sides) if sides else 1,
        margin=(int(margins[0]), int(margins[1])),
        zoom=int(zoom),
        channels={output: shapes[output][1] for output in probe.outputs},
        costs={node.output[0]: _operations(node, shapes) / pixels for node in layers},
        peak=max([(probe.bands or 1) * pixels, *map(math.prod, images)]) / pixels,
        remainder=sides.base % sides.step if sides else 0,
        is_square=sides is not None and _is_square(probe, sides),
    )
