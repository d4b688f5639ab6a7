"""A model in TerraSigma's own form, to which every file is brought before it runs.

Its graph takes `predictors`, raw float32 values as NCHW with NaN for missing, and gives the
members' results with the channels in member order: `member_means`, and where the card says so,
`member_variances` and `member_quantiles`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from msgspec import structs

from ..errors import ModelError
from ..graphs import editing, weights
from ..graphs.tensors import MEANS, PREDICTORS, QUANTILES, SHAPE, VARIANCES
from . import card as cards
from .card import Card, Target
from .files import check_size


@dataclass(frozen=True, eq=False)
class Model:
    """An ONNX graph with one or more members, and the card that says what it means."""

    name: str
    """What messages call the model."""
    card: Card
    graph: onnx.ModelProto
    files: Sequence[str] = ()
    """The files that the model was read from."""
    takes_missing: bool = True
    """Whether the graph accepts NaN. If not, the caller must fill missing values first."""
    weights: Sequence[object] = ()
    """The large weights, of which the graph has only stubs. Holding them keeps them in memory."""

    @property
    def outputs(self) -> list[str]:
        """The names of the members' tensors that the graph gives."""
        names = [MEANS]
        if self.card.variances:
            names.append(VARIANCES)
        if self.card.distribution == "quantile":
            names.append(QUANTILES)
        return names

    @property
    def input_shape(self) -> list[int | None]:
        """The sizes of the input's axes (batch, band, row, column). None means any size."""
        return editing.dimensions(editing.inputs(self.graph)[0])


def predictors(shape: Sequence[int | None]) -> onnx.ValueInfoProto:
    """Return the declaration of a graph's input with this shape, in which None means any size."""
    axis_names = ("batch", "bands", "height", "width")
    return editing.floats(
        PREDICTORS, [size or name for size, name in zip(shape, axis_names, strict=True)]
    )


def joined_graph(
    models: Sequence[Model], channels: Sequence[Sequence[int]], outputs: Sequence[str]
) -> onnx.ModelProto:
    """Return one graph with all the models' members. Each model reads its `channels` of the input.

    In one graph, the members share the memory for their intermediate results.
    """
    check_size(sum(weights.size(model.graph) for model in models), "MODELS")
    band_count = 1 + max(max(of_model) for of_model in channels)
    shape: list[int | None] = [None, band_count, None, None]
    for model in models:
        for axis in (0, 2, 3):
            size = model.input_shape[axis]
            if size and shape[axis] not in (None, size):
                raise ModelError(
                    f"{model.name} and the models before it have different fixed tile or batch "
                    "sizes; predict with each model separately, and merge the results."
                )
            shape[axis] = size or shape[axis]
    builder = editing.Builder(max(editing.opset(model.graph) for model in models))
    tensors_of_output: dict[str, list[str]] = {name: [] for name in outputs}
    for model, its_channels in zip(models, channels, strict=True):
        its_input = builder.channels(PREDICTORS, its_channels, band_count)
        results = builder.include(model.graph, its_input, model.name)
        for name, tensors in tensors_of_output.items():
            if name in model.outputs:
                tensors.append(results[name])
    joined = {name: builder.join(tensors) for name, tensors in tensors_of_output.items() if tensors}
    return builder.finish(predictors(shape), joined, SHAPE)


def ensemble_targets(models: Sequence[Model]) -> list[Target]:
    """Return an ensemble's targets, from the first model that gives them names or units."""
    for model in models:
        if any(target.name or target.units for target in model.card.targets):
            return model.card.targets
    return models[0].card.targets


def as_ensemble(members: Sequence[Model]) -> Model:
    """Join models that have the same card into one model with all their members."""
    first = members[0]
    graph = joined_graph(members, [range(len(first.card.bands))] * len(members), first.outputs)
    card = structs.replace(first.card, members=sum(model.card.members for model in members))
    files = [file for model in members for file in model.files]
    return Model(first.name, card, graph, files, weights=[model.weights for model in members])


def _doubt(builder: editing.Builder, card: Card) -> list[str]:
    """Return a tensor with the variance that is added on ground unlike any label, if there is any.

    This is for other programs. The engine has a faster way to the same numbers.
    """
    area = card.applicability
    if not area or not area.unlike_ramp:
        return []
    add = builder.add
    values = add("Sub", PREDICTORS, np.reshape(area.centre, (-1, 1, 1)) * 1.0)
    values = add("Div", values, np.reshape(area.scale, (-1, 1, 1)) * 1.0)
    values = add("Where", add("IsNaN", values), 0.0, values)
    # |x − s|² = |x|² + |s|² − 2 x·s
    samples = np.array(area.samples, float)
    squares = add("Conv", values, -2 * samples[..., None, None], np.square(samples).sum(axis=1))
    nearest = builder.reduce_channels("ReduceMin", squares)
    squared = add("Add", nearest, builder.reduce_channels("ReduceSumSquare", values))
    start, end = (area.threshold * limit for limit in area.unlike_ramp)
    distance = add("Sqrt", add("Clip", squared, start**2, end**2))
    shares = add("Div", add("Sub", distance, start), end - start)
    for band, codes in area.categories.items():
        values = add("Gather", PREDICTORS, [band], axis=1)
        is_known = add(
            "Or", add("Equal", values, np.reshape(codes, (-1, 1, 1)) * 1.0), add("IsNaN", values)
        )
        known = builder.reduce_channels(
            "ReduceMax", add("Cast", is_known, to=onnx.TensorProto.FLOAT)
        )
        shares = add("Max", shares, add("Sub", 1.0, known))
    if card.cell > 1:
        pads = [card.cell // 2] * 2 + [(card.cell - 1) // 2] * 2
        shares = add("AveragePool", shares, kernel_shape=[card.cell] * 2, pads=pads)
    sds = [target.label_sd or 0.0 for target in card.targets[: card.variances]]
    return [add("Mul", shares, np.square(sds)[:, None, None])]


def to_file(model: Model) -> onnx.ModelProto:
    """Return the model as it is saved, with its card and all its weights.

    The file also gives the ensemble's merged `mean` and `variance`, for other programs to use.
    """
    card = model.card
    builder = editing.Builder(editing.opset(model.graph))
    inner = builder.include(model.graph, PREDICTORS, model.name)

    def per_member(output: str, stride: int, count: int) -> list[str]:
        """Return the first `count` of each member's `stride` channels in an output."""
        starts = range(0, card.members * stride, stride)
        return [builder.add("Slice", inner[output], [i], [i + count], [1]) for i in starts]

    def average(tensors: Sequence[str]) -> str:
        return builder.add("Div", builder.add("Sum", *tensors), float(len(tensors)))

    targets = len(card.targets)
    merged = {"mean": average(per_member(MEANS, targets, targets))}
    if card.variances:
        centre = builder.add("Slice", merged["mean"], [0], [card.variances], [1])
        means = per_member(MEANS, targets, card.variances)
        deviations = [builder.add("Sub", mean, centre) for mean in means]
        epistemic = average([builder.add("Mul", d, d) for d in deviations])
        aleatoric = average(per_member(VARIANCES, card.variances, card.variances))
        doubts = _doubt(builder, card)
        ranges = [target.label_range for target in card.targets[: card.variances]]
        if all(ranges):
            lows, highs = np.array(ranges, float).T[..., None, None]
            inside = [builder.add("Min", builder.add("Max", mean, lows), highs) for mean in means]
            beyond = [builder.add("Sub", *pair) for pair in zip(means, inside, strict=True)]
            doubts.append(average([builder.add("Mul", d, d) for d in beyond]))
        merged["variance"] = builder.add("Sum", aleatoric, epistemic, *doubts)
    outputs = merged | {name: inner[name] for name in model.outputs}
    file = weights.filled(builder.finish(predictors(model.input_shape), outputs, SHAPE))
    file.producer_name = "TerraSigma"
    onnx.helper.set_model_props(file, {cards.KEY: cards.encode(card)})
    return file


def from_file(file: onnx.ModelProto, text: str, name: str) -> Model:
    """Return the model in a file that TerraSigma wrote. `text` is its card, as JSON."""
    model = Model(name, cards.decode(text, name, Card), file)
    inputs = editing.inputs(file)
    if (
        [value.name for value in inputs] != [PREDICTORS]
        or len(model.input_shape) != 4
        or model.input_shape[1] != len(model.card.bands)
        or not set(model.outputs) <= {value.name for value in file.graph.output}
    ):
        raise ModelError(
            f"The network in {name} does not fit its card; copy, train or import the model again."
        )
    return model
