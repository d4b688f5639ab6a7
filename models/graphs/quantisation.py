"""Convert a graph to int8, by putting quantise and dequantise nodes around its convolutions.

The scales come from the ranges that the activations have on real inputs. ONNX Runtime's own tool is
not used: it works on files, takes longer than a large job saves, and calibrates again for each
choice of layers to leave in float.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from . import editing, weights
from .rounding import round_kernel
from .sessions import Tensors

_HEADROOM = 0.2
"""A range reaches beyond the samples' extreme by this share of its distance from the mean."""

_LEAST_CHANNEL_SHARE = 0.4
"""A channel's range is at least this share of its tensor's range.

A channel that has only small values on the samples may have larger ones elsewhere in the scene.
"""

_COPYING_OPERATORS = ("MaxPool", "Slice", "Concat", "Identity", "Pad")
"""Operators that pass on values of their input, and compute no new ones."""

_PIXELWISE_OPERATORS = (
    *("Add", "Sub", "Mul", "Div", "Clip", "Relu", "LeakyRelu", "PRelu", "Elu", "Gelu"),
    *("Sigmoid", "HardSwish", "Tanh", "BatchNormalization", "Resize", "AveragePool"),
)
"""Operators that return a feature map if one of their inputs is a feature map."""


@dataclass(frozen=True)
class ActivationRanges:
    """The values that a tensor took on the samples, channel by channel."""

    lows: list[float]
    highs: list[float]
    means: list[float]
    sd: float
    """The standard deviation of all channels together."""
    pixels: int
    """The number of pixels in one channel, which is smaller at a network's coarser levels."""

    def with_extremes_of(self, others: Sequence[ActivationRanges]) -> ActivationRanges:
        """Return these means and this spread, with the extremes of other samples."""
        lows = np.min([other.lows for other in others], axis=0).tolist()
        highs = np.max([other.highs for other in others], axis=0).tolist()
        return replace(self, lows=lows, highs=highs)

    def limits(self) -> Any:
        """Return the lowest and the highest value that each channel must be able to hold."""
        extremes = np.array([self.lows, self.highs])
        limits = extremes + _HEADROOM * np.abs(extremes - self.means) * [[-1], [1]]
        # A channel that was never negative, as after a ReLU, needs no room below zero.
        limits[0, extremes[0] >= 0] = 0
        # Every range must include zero.
        return limits.clip([[-np.inf], [0]], [[0], [np.inf]])


RangesByTensor = Mapping[str, ActivationRanges]


class _Grid(NamedTuple):
    """The 256 values that a tensor is rounded to."""

    step: float
    zero: int
    """The zero point: the integer that stands for the value 0."""
    shares: Any
    """Each channel's own step as a share of `step`, or None if all channels use `step`.

    A channel with small values is divided by its share before it is rounded, and the weights that
    read it are multiplied by that share.
    """


class Quantiser:
    """Converts the core of a graph to int8.

    A layer here is a convolution with constant weights. It is named by its output tensor.
    """

    def __init__(self, core: onnx.ModelProto) -> None:
        self._core = core
        self._producers = {name: node for node in core.graph.node for name in node.output}
        self._readers = defaultdict(list)
        for node in core.graph.node:
            for name in editing.reads(node):
                self._readers[name].append(node)
        self._weights = {
            tensor.name: tensor
            for tensor in core.graph.initializer
            if tensor.data_type == onnx.TensorProto.FLOAT
        }
        self.layers = {
            node.output[0]: node
            for node in core.graph.node
            if node.op_type == "Conv" and set(filter(None, node.input[1:])) <= set(self._weights)
        }

    def _copies_values(self, node: onnx.NodeProto) -> bool:
        """Return whether a node only passes on values of its input, and keeps their order."""
        if node.op_type == "Resize":
            modes = [attribute.s for attribute in node.attribute if attribute.name == "mode"]
            return modes in ([], [b"nearest"])
        if node.op_type == "Slice" and any(node.input[4:]):
            steps = editing.constant(self._core, node.input[4])
            return steps is not None and bool((steps > 0).all())
        return node.op_type in _COPYING_OPERATORS

    def _sources(self, tensor: str) -> list[str]:
        """Return the tensors in which a tensor's values were computed, before any copying.

        If the values are rounded there, all their copies are in int8 too.
        """
        node = self._producers.get(tensor)
        if node is None or not self._copies_values(node):
            return [tensor]
        parts = node.input if node.op_type == "Concat" else node.input[:1]
        return [source for part in parts for source in self._sources(part)]

    def _is_feature_map(self, tensor: str) -> bool:
        """Return whether a tensor is sure to be a layer's output, or made of such pixel by pixel.

        A constant, or a number such as a tile's mean, is not.
        """
        node = self._producers.get(tensor)
        if node is None or tensor in self.layers:
            return node is not None
        if self._copies_values(node):
            return all(map(self._is_feature_map, self._sources(tensor)))
        return node.op_type in _PIXELWISE_OPERATORS and any(map(self._is_feature_map, node.input))

    def _groups(self, layer: str) -> list[list[str]]:
        """Return the tensors to round for a layer, in groups. The first group is the layer's input.

        The tensors of one group are concatenated, so they must share a grid. If the input comes
        from a sum of two feature maps, those are rounded too.
        """
        groups = [self._sources(self.layers[layer].input[0])]
        for source in groups[0]:
            node = self._producers.get(source)
            if node and node.op_type == "Add" and all(map(self._is_feature_map, node.input)):
                groups += [self._sources(name) for name in node.input]
        return groups

    @property
    def watched_tensors(self) -> list[str]:
        """The names of the tensors whose activation ranges are needed."""
        groups = (group for layer in self.layers for group in self._groups(layer))
        return list(dict.fromkeys(name for group in groups for name in group))

    def observe(self, tensors: Tensors) -> dict[str, ActivationRanges]:
        """Return the activation ranges of the `watched_tensors`, from their values on a sample."""
        ranges = {}
        for name in self.watched_tensors:
            values = tensors[name]
            other_axes = (0, *range(2, values.ndim))
            # The means and the standard deviation are estimated from a subset of the values.
            ranges[name] = ActivationRanges(
                lows=values.min(axis=other_axes).tolist(),
                highs=values.max(axis=other_axes).tolist(),
                means=values[:, :, ::3].mean(axis=other_axes).tolist(),
                sd=float(values.ravel()[::29].std()),
                pixels=values[0, 0].size,
            )
        return ranges

    def sensitive_layers(
        self, ranges: RangesByTensor, costs: Mapping[str, float], share: float
    ) -> list[str]:
        """Return the layers to leave in float, which cost at most this `share` of the arithmetic.

        The first layers, which see the predictors themselves, are chosen first. After them come the
        layers with the most rounding noise for their cost. Noise at a coarse level counts for less,
        because it is only a small part of what reaches the output.
        """
        sources = {layer: self._groups(layer)[0] for layer in self.layers}

        def noise(layers: Sequence[str]) -> float:
            inputs = [ranges[name] for name in sources[layers[0]]]
            widths = np.concatenate([np.ptp(tensor.limits(), axis=0) for tensor in inputs])
            relative_noise = (
                np.square(widths).mean() / max(1e-30, *(tensor.sd for tensor in inputs)) ** 2
            )
            # A tensor stays unrounded only if all the layers that read it stay in float.
            own = set(sources[layers[0]])
            readers = [other for other, read in sources.items() if set(read) & own]
            return float(
                relative_noise * inputs[0].pixels / sum(costs[reader] for reader in readers)
            )

        def is_first(layers: Sequence[str]) -> bool:
            return any(source not in self._producers for source in sources[layers[0]])

        # Layers with the same input go together, since one in int8 would have it rounded for all.
        by_input = defaultdict(list)
        for layer, read in sources.items():
            by_input[tuple(read)].append(layer)
        budget = share * sum(costs.values())
        chosen = []
        for layers in sorted(
            by_input.values(), key=lambda own: (not is_first(own), -noise(own), own)
        ):
            if (cost := sum(costs[layer] for layer in layers)) <= budget:
                budget -= cost
                chosen += layers
        return chosen

    def _is_only_convolved(self, tensor: str, ranges: RangesByTensor) -> bool:
        """Return whether only layers read the tensor or its copies, with a weight for each channel.

        Only then can each channel have its own step, since the weights must make up for it.
        """
        if tensor in (value.name for value in self._core.graph.output):
            return False
        for node in self._readers[tensor]:
            if node.output[0] in self.layers:
                channels = sum(len(ranges[name].means) for name in self._sources(node.input[0]))
                if channels != self._weights[node.input[1]].dims[1]:
                    return False
            elif node.op_type != "Shape" and not (
                self._copies_values(node) and self._is_only_convolved(node.output[0], ranges)
            ):
                return False
        return True

    def _grids(self, ranges: RangesByTensor, layers: Sequence[str]) -> dict[str, _Grid]:
        """Return the grid of each tensor that is rounded."""
        # Groups that have a tensor in common are merged, because a tensor has only one grid.
        merged_groups: dict[str, frozenset[str]] = {}
        for group in (group for layer in layers for group in self._groups(layer)):
            merged = frozenset(group).union(*(merged_groups.get(name, ()) for name in group))
            merged_groups |= dict.fromkeys(merged, merged)
        grids: dict[str, _Grid] = {}
        for merged in set(merged_groups.values()):
            limits = {name: ranges[name].limits() for name in merged}
            shares = dict.fromkeys(merged)
            if all(self._is_only_convolved(name, ranges) for name in merged):
                peaks = {name: np.abs(bounds).max(axis=0) for name, bounds in limits.items()}
                largest = max(1e-20, *(channel_peaks.max() for channel_peaks in peaks.values()))
                for name, channel_peaks in peaks.items():
                    least = max(_LEAST_CHANNEL_SHARE * channel_peaks.max() / largest, 1e-3)
                    shares[name] = np.maximum(channel_peaks / largest, least).astype(np.float32)
                    limits[name] = limits[name] / shares[name]
            low = min(bounds.min() for bounds in limits.values())
            high = max(bounds.max() for bounds in limits.values())
            step = max(high - low, 1e-20) / 255
            grids |= {name: _Grid(step, round(-low / step), shares[name]) for name in merged}
        return grids

    def _scaled_kernel(
        self, layer: str, grids: Mapping[str, _Grid], ranges: RangesByTensor
    ) -> tuple[Any, Any]:
        """Return a layer's weights and its input channels' means, scaled by their grids' shares."""
        input_name, kernel_name = self.layers[layer].input[:2]
        values = weights.values(self._weights[kernel_name])
        sources = self._sources(input_name)
        means = np.array([mean for name in sources for mean in ranges[name].means], np.float32)
        if means.size != values.shape[1]:  # The channels are grouped or sliced.
            return values, np.zeros(values.shape[1], np.float32)
        shares_by_source = []
        for name in sources:
            if name in grids and grids[name].shares is not None:
                shares_by_source.append(grids[name].shares)
            else:
                shares_by_source.append(np.ones(len(ranges[name].means), np.float32))
        shares = np.concatenate(shares_by_source)
        return values * shares.reshape(-1, *[1] * (values.ndim - 2)), means / shares

    def _rounded_weights(
        self, layer: str, grids: Mapping[str, _Grid], ranges: RangesByTensor, in_pairs: bool
    ) -> tuple[Any, Any, Any]:
        """Return a layer's integer weights, their steps, and its corrected bias.

        The correction makes up for the mean error of rounding the weights (Nagel et al. 2019).
        """
        kernel, means = self._scaled_kernel(layer, grids, ranges)
        integers, steps = round_kernel(kernel, in_pairs)
        mean_input = means.repeat(kernel[0, 0].size)
        exact = np.einsum("oi,i->o", kernel.reshape(len(kernel), -1), mean_input)
        rounded = np.einsum("oi,i->o", integers.reshape(len(integers), -1), mean_input)
        biases = [
            weights.values(self._weights[name]) for name in self.layers[layer].input[2:] if name
        ]
        return integers, steps, (exact - steps * rounded + sum(biases)).astype(np.float32)

    def quantised(
        self, ranges: RangesByTensor, float_layers: Collection[str], in_pairs: bool, threads: int
    ) -> onnx.ModelProto:
        """Return the graph in int8, except for the `float_layers`.

        `in_pairs` is passed to `round_kernel`, which explains it.
        """
        core = self._core
        int8_layers = [layer for layer in self.layers if layer not in float_layers]
        grids = self._grids(ranges, int8_layers)
        result = onnx.ModelProto(ir_version=core.ir_version, opset_import=core.opset_import)
        graph = result.graph
        graph.name = core.graph.name
        graph.input.extend(core.graph.input)
        graph.output.extend(core.graph.output)

        def add(operator: str, name: str, inputs: Sequence[Any], **attributes: Any) -> None:
            """Add a node whose output is `name`. An input that is not a name becomes a constant."""
            names = []
            for index, operand in enumerate(inputs):
                if isinstance(operand, str):
                    names.append(operand)
                else:
                    constant = f"{name}/{index}"
                    graph.initializer.append(numpy_helper.from_array(np.asarray(operand), constant))
                    names.append(constant)
            graph.node.append(helper.make_node(operator, names, [name], **attributes))

        def round_tensors(names: Iterable[str]) -> None:
            """Add the nodes that round these tensors, for each that has a grid."""
            for name in filter(grids.__contains__, names):
                step, zero, shares = grids[name]
                grid = np.float32(step), np.uint8(zero)
                if shares is None:
                    add("QuantizeLinear", f"{name}/int8", [name, *grid])
                else:
                    channel_grids = grid[0] * shares, np.full(len(shares), zero, np.uint8)
                    add("QuantizeLinear", f"{name}/int8", [name, *channel_grids], axis=1)
                add("DequantizeLinear", f"{name}/rounded", [f"{name}/int8", *grid])

        with ThreadPoolExecutor(threads) as pool:
            rounded = pool.map(
                lambda layer: self._rounded_weights(layer, grids, ranges, in_pairs), int8_layers
            )
            for layer, (integers, steps, bias) in zip(int8_layers, rounded, strict=True):
                zeros = np.zeros(len(steps), np.int8)
                add("DequantizeLinear", f"{layer}/kernel", [integers, steps, zeros], axis=0)
                graph.initializer.append(numpy_helper.from_array(bias, f"{layer}/bias"))
        for layer in float_layers:
            kernel, _ = self._scaled_kernel(layer, grids, ranges)
            graph.initializer.append(numpy_helper.from_array(kernel, f"{layer}/kernel"))

        # Copy the nodes, and make them read the rounded tensors and the new weights.
        round_tensors(value.name for value in graph.input)
        for original in core.graph.node:
            node = graph.node.add()
            node.CopyFrom(original)
            if node.op_type != "Shape":
                node.input[:] = [
                    f"{name}/rounded" if name in grids else name for name in node.input
                ]
            if node.output[0] in self.layers:
                node.input[1] = f"{node.output[0]}/kernel"
            if node.output[0] in int8_layers:
                node.input[2:] = [f"{node.output[0]}/bias"]
            round_tensors(node.output)
        needed = {name for node in graph.node for name in editing.reads(node)}
        graph.initializer.extend(
            tensor for tensor in core.graph.initializer if tensor.name in needed
        )
        return result
