"""int8: put quantise and dequantise nodes around convolutions, from the ranges of real inputs.

ONNX Runtime's own tool works on files, takes longer than a large job saves, and calibrates again
for each choice of layers to leave in float; so the few nodes are made here.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from . import graphs, weights
from .sessions import Tensors

HEADROOM = 1.25
"""Ranges are this much wider than the samples showed."""

_COPIES = ("MaxPool", "Slice", "Concat", "Identity", "Pad")


@dataclass(frozen=True)
class Seen:
    """What a tensor was like on the samples."""

    low: float
    high: float
    sd: float
    means: list[float]
    """Of each channel."""


Statistics = Mapping[str, Seen]


def _copies_values(node: onnx.NodeProto) -> bool:
    modes = [attribute.s for attribute in node.attribute if attribute.name == "mode"]
    return node.op_type in _COPIES or (node.op_type == "Resize" and modes in ([], [b"nearest"]))


class Quantiser:
    """For a graph's layers. A layer is named by its result."""

    def __init__(self, core: onnx.ModelProto) -> None:
        self._core = core
        self._makers = {name: node for node in core.graph.node for name in node.output}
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

    def observe(self, tensors: Tensors) -> dict[str, Seen]:
        """From the `watched` tensors' values on samples."""
        return {
            name: Seen(
                min(0, float(values.min())),
                max(0, float(values.max())),
                float(values.ravel()[::29].std()),
                values[:, :, ::3].mean(axis=(0, *range(2, values.ndim))).tolist(),
            )
            for name, values in tensors.items()
        }

    def sensitive(self, seen: Statistics, costs: Mapping[str, float], share: float) -> list[str]:
        """The layers to leave in float, up to that `share` of all the arithmetic: the first, which
        see the predictors themselves, and then the noisiest for their cost."""

        def noise(layer: str) -> float:
            fed = [seen[name] for name in self._groups(layer)[0]]
            width = max(s.high for s in fed) - min(s.low for s in fed)
            return (width / max(1e-30, *(s.sd for s in fed))) ** 2 / costs[layer]

        first = [n for n in self.layers if any(s not in self._makers for s in self._groups(n)[0])]
        left, chosen = share * sum(costs.values()), []
        for layer in sorted(self.layers, key=lambda name: (name not in first, -noise(name), name)):
            if costs[layer] <= left:
                left -= costs[layer]
                chosen.append(layer)
        return chosen

    def _grids(self, seen: Statistics, layers: Sequence[str]) -> dict[str, tuple[float, int]]:
        """The step and the zero point of each tensor that is rounded."""
        joined: dict[str, frozenset[str]] = {}
        for group in (group for layer in layers for group in self._groups(layer)):
            whole = frozenset(group).union(*(joined.get(name, ()) for name in group))
            joined |= dict.fromkeys(whole, whole)
        grids = {}
        for name, whole in joined.items():
            low, high = min(seen[n].low for n in whole), max(seen[n].high for n in whole)
            step = max(high - low, 1e-20) * HEADROOM / 255
            grids[name] = step, round(-low * HEADROOM / step)
        return grids

    def _rounded(self, layer: str, seen: Statistics, in_pairs: bool) -> tuple[Any, Any, Any]:
        """The weights, their steps, and a bias that makes up for the rounding (Nagel et al. 2019)."""
        fed, kernel, *bias = filter(None, self.layers[layer].input)
        values = weights.values(self._weights[kernel])
        rows = values.reshape(len(values), -1)
        reach = np.abs(rows).max(1)
        if in_pairs and values.shape[1] > 1:
            sums = values[:, 0:-1:2] + values[:, 1::2]
            reach = np.maximum(reach, np.abs(sums).reshape(len(values), -1).max(1))
        steps = np.maximum(reach, 1e-20) / 127
        scaled = rows / steps[:, None]
        rounded = np.rint(scaled)
        shift = weights.values(self._weights[bias[0]]) if bias else np.zeros_like(steps)
        means = np.array([m for name in self._sources(fed) for m in seen[name].means], np.float32)
        if means.size == values.shape[1]:  # which is not so for grouped or sliced channels
            shift = shift + steps * ((scaled - rounded) @ means.repeat(rows.shape[1] // means.size))
        return rounded.astype(np.int8).reshape(values.shape), steps, shift

    def quantised(
        self, seen: Statistics, in_float: Collection[str], in_pairs: bool
    ) -> onnx.ModelProto:
        """Weights get a step for each output channel.

        Without VNNI, the products of two neighbouring input channels are summed in 16 bits.
        `in_pairs` keeps the sum of their weights within 128, so that no input can overflow that.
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
                grid = np.float32(grids[name][0]), np.uint8(grids[name][1])
                add("QuantizeLinear", f"{name}/int8", [name, *grid])
                add("DequantizeLinear", f"{name}/rounded", [f"{name}/int8", *grid])

        for layer in chosen:
            rounded, steps, bias = self._rounded(layer, seen, in_pairs)
            add(
                "DequantizeLinear",
                f"{layer}/kernel",
                [rounded, steps, np.zeros(len(steps), np.int8)],
                axis=0,
            )
            graph.initializer.append(numpy_helper.from_array(bias, f"{layer}/bias"))
        round_tensors(value.name for value in graph.input)
        for original in core.graph.node:
            node = graph.node.add()
            node.CopyFrom(original)
            if node.op_type != "Shape":
                node.input[:] = [
                    f"{name}/rounded" if name in grids else name for name in node.input
                ]
            if node.output[0] in chosen:
                node.input[1:] = f"{node.output[0]}/kernel", f"{node.output[0]}/bias"
            round_tensors(node.output)
        needed = {name for node in graph.node for name in graphs.reads(node)}
        graph.initializer.extend(t for t in core.graph.initializer if t.name in needed)
        return result
