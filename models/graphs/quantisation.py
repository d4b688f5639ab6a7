"""int8: put quantise and dequantise nodes around convolutions, from the ranges of real inputs.

ONNX Runtime's own tool works on files, takes longer than a large job saves, and calibrates again
for each choice of layers to leave in float; so the few nodes are made here.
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
"""A channel's range is at least this share of its tensor's. It may be quiet only on the samples."""

_COPIES = ("MaxPool", "Slice", "Concat", "Identity", "Pad")


@dataclass(frozen=True)
class ActivationRanges:
    """The values that a tensor took on the samples, channel by channel."""

    lows: list[float]
    highs: list[float]
    means: list[float]
    sd: float
    """Of all channels together."""
    pixels: int

    def with_extremes_of(self, others: Sequence[ActivationRanges]) -> ActivationRanges:
        """Return these means and this spread, with the extremes of other samples."""
        lows = np.min([other.lows for other in others], axis=0).tolist()
        highs = np.max([other.highs for other in others], axis=0).tolist()
        return replace(self, lows=lows, highs=highs)

    def limits(self) -> Any:
        """Return the lowest and the highest value that each channel must be able to hold."""
        extremes = np.array([self.lows, self.highs])
        limits = extremes + _HEADROOM * np.abs(extremes - self.means) * [[-1], [1]]
        limits[0, extremes[0] >= 0] = 0  # as after a ReLU
        return limits.clip([[-np.inf], [0]], [[0], [np.inf]])


Statistics = Mapping[str, ActivationRanges]


class _Grid(NamedTuple):
    """The 256 values that a tensor is rounded to."""

    step: float
    zero: int
    shares: Any
    """None, or each channel's own step as a share of `step`. A quiet channel is divided by its
    share before it is rounded, and the weights that read it are multiplied by that share."""


def _copies_values(node: onnx.NodeProto) -> bool:
    modes = [attribute.s for attribute in node.attribute if attribute.name == "mode"]
    return node.op_type in _COPIES or (node.op_type == "Resize" and modes in ([], [b"nearest"]))


class Quantiser:
    """For a graph's layers. A layer is named by its result."""

    def __init__(self, core: onnx.ModelProto) -> None:
        self._core = core
        self._makers = {name: node for node in core.graph.node for name in node.output}
        self._readers = defaultdict(list)
        for node in core.graph.node:
            for name in editing.reads(node):
                self._readers[name].append(node)
        self._weights = {
            t.name: t for t in core.graph.initializer if t.data_type == onnx.TensorProto.FLOAT
        }
        self.layers = {
            node.output[0]: node
            for node in core.graph.node
            if node.op_type == "Conv" and set(filter(None, node.input[1:])) <= set(self._weights)
        }

    def _sources(self, tensor: str) -> list[str]:
        """Where a tensor's values were computed. Rounding them there keeps all copies narrow too."""
        node = self._makers.get(tensor)
        if node is None or not _copies_values(node):
            return [tensor]
        parts = node.input if node.op_type == "Concat" else node.input[:1]
        return [source for part in parts for source in self._sources(part)]

    def _groups(self, layer: str) -> list[list[str]]:
        """The tensors to round for a layer. Those of one group are joined, and share a grid."""
        groups = [self._sources(self.layers[layer].input[0])]
        for source in groups[0]:
            node = self._makers.get(source)
            if node and node.op_type == "Add" and all(name in self._makers for name in node.input):
                groups += [self._sources(name) for name in node.input]
        return groups

    @property
    def watched(self) -> list[str]:
        """The tensors whose statistics are needed."""
        groups = (group for layer in self.layers for group in self._groups(layer))
        return list(dict.fromkeys(name for group in groups for name in group))

    def observe(self, tensors: Tensors) -> dict[str, ActivationRanges]:
        """From the `watched` tensors' values on samples."""
        seen = {}
        for name in self.watched:
            values = tensors[name]
            others = (0, *range(2, values.ndim))
            seen[name] = ActivationRanges(
                values.min(axis=others).tolist(),
                values.max(axis=others).tolist(),
                values[:, :, ::3].mean(axis=others).tolist(),
                float(values.ravel()[::29].std()),
                values[0, 0].size,
            )
        return seen

    def sensitive(self, seen: Statistics, costs: Mapping[str, float], share: float) -> list[str]:
        """The layers to leave in float, up to that `share` of all the arithmetic: the first, which
        see the predictors themselves, and then the noisiest for their cost. Noise at a coarse
        level counts for less, because it is only a small part of what reaches the output."""

        sources = {layer: self._groups(layer)[0] for layer in self.layers}

        def noise(layer: str) -> float:
            fed = [seen[name] for name in sources[layer]]
            widths = np.concatenate([np.ptp(own.limits(), axis=0) for own in fed])
            relative = np.square(widths).mean() / max(1e-30, *(own.sd for own in fed)) ** 2
            # A tensor stays unrounded only if all the layers that read it stay in float.
            readers = [own for own, read in sources.items() if set(read) & set(sources[layer])]
            return float(relative * fed[0].pixels / sum(costs[own] for own in readers))

        first = [n for n in self.layers if any(s not in self._makers for s in sources[n])]
        left, chosen = share * sum(costs.values()), []
        for layer in sorted(self.layers, key=lambda name: (name not in first, -noise(name), name)):
            if costs[layer] <= left:
                left -= costs[layer]
                chosen.append(layer)
        return chosen

    def _is_only_convolved(self, tensor: str, seen: Statistics) -> bool:
        """Whether only layers read the tensor, or copies of it, with a weight for each channel."""
        if tensor in (value.name for value in self._core.graph.output):
            return False
        for node in self._readers[tensor]:
            if node.output[0] in self.layers:
                channels = sum(len(seen[name].means) for name in self._sources(node.input[0]))
                if channels != self._weights[node.input[1]].dims[1]:
                    return False
            elif node.op_type != "Shape" and not (
                _copies_values(node) and self._is_only_convolved(node.output[0], seen)
            ):
                return False
        return True

    def _grids(self, seen: Statistics, layers: Sequence[str]) -> dict[str, _Grid]:
        """Return the grid of each tensor that is rounded."""
        joined: dict[str, frozenset[str]] = {}
        for group in (group for layer in layers for group in self._groups(layer)):
            whole = frozenset(group).union(*(joined.get(name, ()) for name in group))
            joined |= dict.fromkeys(whole, whole)
        grids: dict[str, _Grid] = {}
        for whole in set(joined.values()):
            limits = {name: seen[name].limits() for name in whole}
            shares = dict.fromkeys(whole)
            if all(self._is_only_convolved(name, seen) for name in whole):
                sizes = {name: np.abs(own).max(axis=0) for name, own in limits.items()}
                largest = max(1e-20, *(own.max() for own in sizes.values()))
                for name, own in sizes.items():
                    least = max(_LEAST_CHANNEL_SHARE * own.max() / largest, 1e-3)
                    shares[name] = np.maximum(own / largest, least).astype(np.float32)
                    limits[name] = limits[name] / shares[name]
            low = min(own.min() for own in limits.values())
            step = max(max(own.max() for own in limits.values()) - low, 1e-20) / 255
            grids |= {name: _Grid(step, round(-low / step), shares[name]) for name in whole}
        return grids

    def _kernel(self, layer: str, grids: Mapping[str, _Grid], seen: Statistics) -> tuple[Any, Any]:
        """Return a layer's weights and its input channels' means, for inputs on their grids."""
        fed, kernel = self.layers[layer].input[:2]
        values, sources = weights.values(self._weights[kernel]), self._sources(fed)
        means = np.array([mean for name in sources for mean in seen[name].means], np.float32)
        if means.size != values.shape[1]:  # The channels are grouped or sliced.
            return values, np.zeros(values.shape[1], np.float32)
        own = [grids[name].shares if name in grids else None for name in sources]
        ones = [np.ones(len(seen[name].means), np.float32) for name in sources]
        shares = np.concatenate([b if a is None else a for a, b in zip(own, ones, strict=True)])
        return values * shares.reshape(-1, *[1] * (values.ndim - 2)), means / shares

    def _constants(
        self, layer: str, grids: Mapping[str, _Grid], seen: Statistics, in_pairs: bool
    ) -> tuple[Any, Any, Any]:
        """Return a layer's whole weights, their steps, and a bias that makes up for the rounding
        (Nagel et al. 2019)."""
        kernel, means = self._kernel(layer, grids, seen)
        whole, steps = round_kernel(kernel, in_pairs)
        fed = means.repeat(kernel[0, 0].size)
        exact, rounded = (np.einsum("oi,i->o", w.reshape(len(w), -1), fed) for w in (kernel, whole))
        own = [weights.values(self._weights[name]) for name in self.layers[layer].input[2:] if name]
        return whole, steps, (exact - steps * rounded + sum(own)).astype(np.float32)

    def quantised(
        self, seen: Statistics, in_float: Collection[str], in_pairs: bool, threads: int
    ) -> onnx.ModelProto:
        """Return the graph in int8, but for the layers `in_float`.

        `in_pairs` is that of `round_kernel`.
        """
        core, chosen = self._core, [layer for layer in self.layers if layer not in in_float]
        grids = self._grids(seen, chosen)
        result = onnx.ModelProto(ir_version=core.ir_version, opset_import=core.opset_import)
        graph = result.graph
        graph.name = core.graph.name
        graph.input.extend(core.graph.input)
        graph.output.extend(core.graph.output)

        def add(operator: str, name: str, inputs: Sequence[Any], **attributes: Any) -> None:
            names = [x if isinstance(x, str) else f"{name}/{i}" for i, x in enumerate(inputs)]
            graph.initializer.extend(
                numpy_helper.from_array(np.asarray(x), own)
                for x, own in zip(inputs, names, strict=True)
                if not isinstance(x, str)
            )
            graph.node.append(helper.make_node(operator, names, [name], **attributes))

        def round_tensors(names: Iterable[str]) -> None:
            for name in filter(grids.__contains__, names):
                step, zero, shares = grids[name]
                grid = np.float32(step), np.uint8(zero)
                if shares is None:
                    add("QuantizeLinear", f"{name}/int8", [name, *grid])
                else:
                    own = grid[0] * shares, np.full(len(shares), zero, np.uint8)
                    add("QuantizeLinear", f"{name}/int8", [name, *own], axis=1)
                add("DequantizeLinear", f"{name}/rounded", [f"{name}/int8", *grid])

        with ThreadPoolExecutor(threads) as pool:
            rounded = pool.map(lambda layer: self._constants(layer, grids, seen, in_pairs), chosen)
            for layer, (whole, steps, bias) in zip(chosen, rounded, strict=True):
                zeros = np.zeros(len(steps), np.int8)
                add("DequantizeLinear", f"{layer}/kernel", [whole, steps, zeros], axis=0)
                graph.initializer.append(numpy_helper.from_array(bias, f"{layer}/bias"))
        for layer in in_float:
            kernel, _ = self._kernel(layer, grids, seen)
            graph.initializer.append(numpy_helper.from_array(kernel, f"{layer}/kernel"))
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
            if node.output[0] in chosen:
                node.input[2:] = [f"{node.output[0]}/bias"]
            round_tensors(node.output)
        needed = {name for node in graph.node for name in editing.reads(node)}
        graph.initializer.extend(t for t in core.graph.initializer if t.name in needed)
        return result
