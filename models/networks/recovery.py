"""Take the members' networks back out of a model file, so that they can go on learning.

A file holds only an ONNX graph. The sizes of its convolutions, in their order, tell which
architecture each member has. Batch norm has been folded into them, and channels may be pruned.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..errors import ModelError
from ..format.card import Card
from ..format.knots import KNOTS
from ..format.model import Model
from ..graphs import editing, weights
from ..graphs.sessions import Session
from ..graphs.tensors import MEANS, PREDICTORS, QUANTILES
from .architectures import ARCHITECTURES, Architecture
from .member import Member
from .unets import UNet

Channel = tuple[int, float | str]
"""One input of a network: a band, with "value", "missing" or one of its codes."""

_TRACED_SIDE = 32


@dataclass(frozen=True)
class Layer:
    weight: Tensor
    bias: Tensor
    reads_predictors: bool


@dataclass(frozen=True)
class Recovered:
    """One member of a model file."""

    architecture: Architecture
    layers: Sequence[Layer]
    channels: Sequence[Channel]
    centre: Tensor
    scale: Tensor
    """The network takes (predictors − centre) / scale."""
    lines: Sequence[tuple[float, float]]
    """For each target, the slope and the offset that turn its first raw output into label units."""

    def give_to(self, member: Member) -> None:
        """Give a new member all the weights except those of the last layer, which become zero.

        Channels that only the new member has are read with a weight of zero, so they change nothing.
        """
        for parent in list(member.network.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.BatchNorm2d):
                    setattr(parent, name, nn.Identity())
        own = _channels(member.centre.numel(), member.categories, member.optional)
        for new, old in zip(_convolutions(member.network), self.layers, strict=True):
            if new.bias is None:
                new.bias = nn.Parameter(torch.zeros(new.out_channels))
            if new is member.network.last:
                new.weight.data.zero_()
                continue
            outputs, inputs = old.weight.shape[:2]
            new.weight.data[:outputs], new.bias.data[:outputs] = 0, old.bias
            if not old.reads_predictors:
                new.weight.data[:outputs, :inputs] = old.weight
                continue
            for index, channel in enumerate(self.channels):
                if channel in own:
                    new.weight.data[:outputs, own.index(channel)] = old.weight[:, index]
        member.centre.copy_(self.centre)
        member.scale.copy_(self.scale)
        member.has_learnt = True

    def give_output(
        self, member: Member, old: int, new: int, slope: float = 1, offset: float = 0
    ) -> None:
        """Make one of the member's raw outputs equal an old one × slope + offset."""
        last, own = self.layers[-1], member.network.last
        own.weight.data[new, : last.weight.shape[1]] = slope * last.weight[old]
        own.get_parameter("bias").data[new] = slope * last.bias[old] + offset


def _channels(count: int, categories: Any, optional: Sequence[int]) -> list[Channel]:
    """Return a network's inputs in the order of `Member.standardise`."""
    channels: list[Channel] = [(band, "value") for band in range(count) if band not in categories]
    channels += [(band, code) for band, codes in categories.items() for code in codes]
    return channels + [(band, "missing") for band in optional]


@torch.no_grad()
def _convolutions(network: UNet) -> list[nn.Conv2d]:
    """Return a network's convolutions in the order in which they run."""
    layers = [own for own in network.modules() if isinstance(own, nn.Conv2d)]
    ordered: list[nn.Conv2d] = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(lambda own, *_: ordered.append(own)))
        shape = 2, layers[0].in_channels, _TRACED_SIDE, _TRACED_SIDE
        network(layers[0].weight.new_zeros(shape))
    return ordered


def _architecture_of(layers: Sequence[Layer]) -> tuple[Architecture, int] | None:
    """Return the architecture with which these layers begin, and how many of them it has."""
    for architecture in ARCHITECTURES.values():
        with torch.device("meta"):
            shapes = [
                own.weight.shape
                for own in _convolutions(architecture.build(layers[0].weight.shape[1], 1))
            ]
        if len(shapes) <= len(layers) and all(
            own.weight.shape[2:] == shape[2:]
            and own.weight.shape[1] <= shape[1]
            and (own.weight.shape[0] <= shape[0] or shape is shapes[-1])
            for own, shape in zip(layers, shapes, strict=False)
        ):
            return architecture, len(shapes)
    return None


class _Graph:
    """The part of a model that gives the members' means."""

    def __init__(self, model: Model) -> None:
        self._whole = editing.with_outputs(model.graph, [MEANS])
        self._stored = {tensor.name: tensor for tensor in self._whole.graph.initializer}
        self.nodes = [node for node in self._whole.graph.node if node.op_type == "Conv"]

    def _constant(self, name: str) -> Any:
        stored = self._stored.get(name)
        values = weights.values(stored) if stored else editing.constant(self._whole, name)
        return None if values is None else torch.tensor(values)

    def _before(self, node: onnx.NodeProto) -> Sequence[onnx.NodeProto]:
        wanted = [editing.floats(node.input[0])]
        return editing.extract(self._whole, editing.inputs(self._whole), wanted).graph.node

    def layers(self) -> list[Layer]:
        learnt: set[str] = set()  # These tensors depend on a convolution.
        for node in self._whole.graph.node:
            if node.op_type == "Conv" or learnt.intersection(node.input):
                learnt.update(node.output)
        layers = []
        for node in self.nodes:
            weight, *biases = map(self._constant, node.input[1:])
            if weight is None:
                return []
            bias = biases[0] if biases else torch.zeros(len(weight))
            layers.append(Layer(weight, bias, node.input[0] not in learnt))
        return layers

    def scaling(self, first: onnx.NodeProto, bands: int) -> tuple[Tensor, Tensor]:
        """Return the centre and the scale of the predictors, from the steps before a first layer."""
        centre, scale = torch.zeros(1, bands, 1, 1), torch.ones(1, bands, 1, 1)
        for node in self._before(first):
            if node.op_type in ("Sub", "Add"):
                centre += (
                    scale * self._constant(node.input[1]) * (1 if node.op_type == "Sub" else -1)
                )
            elif node.op_type in ("Div", "Mul"):
                scale *= self._constant(node.input[1]) ** (1 if node.op_type == "Div" else -1)
        return centre, scale


def _lines(
    card: Card, member: int, raw: NDArray[Any], results: dict[str, NDArray[Any]]
) -> list[tuple[float, float]]:
    """Return how a member's first raw output for each target turns into label units."""
    lines, count = [], len(card.targets)
    for target in range(0 if card.classes else count):
        channel = member * count + target
        medians = results[MEANS][0, channel]
        if QUANTILES in results:
            medians = results[QUANTILES][0, channel * KNOTS + KNOTS // 2]
        own = torch.nn.functional.avg_pool2d(
            torch.from_numpy(raw[:, target * raw.shape[1] // count]), card.cell, 1
        )[0].numpy()
        edge = card.cell // 2
        medians = medians[edge : edge + own.shape[0], edge : edge + own.shape[1]]
        matrix = np.c_[own.ravel(), np.ones(own.size)]
        slope, offset = np.linalg.lstsq(matrix, medians.ravel().astype(float))[0]
        lines.append((float(slope), float(offset)))
    return lines


def recover(model: Model, sample: NDArray[Any]) -> list[Recovered]:
    """Return a model's members. `sample` is a batch of one tile of predictors, without gaps."""
    card, graph = model.card, _Graph(model)
    layers, spans, start = graph.layers(), [], 0
    while start < len(layers) and (found := _architecture_of(layers[start:])):
        spans.append((found[0], start, start := start + found[1]))
    categories = {index: own.categories for index, own in enumerate(card.bands) if own.categories}
    optional = [index for index, own in enumerate(card.bands) if own.optional]
    channels = _channels(len(card.bands), categories, optional)
    is_known = start == len(layers) and len(spans) == card.members
    if card.distilled or not is_known or layers[0].weight.shape[1] != len(channels):
        raise ModelError(
            f"{model.name} is distilled, or its network comes from another program, so training "
            "cannot go on from it. Give an ensemble that TerraSigma has trained, or the biomass UNet."
        )
    raw_names = [graph.nodes[end - 1].output[0] for _, _, end in spans]
    wanted = [editing.floats(name) for name in (*raw_names, *model.outputs)]
    probe = editing.extract(model.graph, editing.inputs(model.graph), wanted)
    results = Session(probe, model.name)({PREDICTORS: sample})
    return [
        Recovered(
            architecture,
            layers[first:end],
            channels,
            *graph.scaling(graph.nodes[first], len(card.bands)),
            _lines(card, member, results[raw_names[member]], results),
        )
        for member, (architecture, first, end) in enumerate(spans)
    ]
