"""A model in TerraSigma's own form, to which every file is brought before it runs.

Its graph takes `predictors`, raw float32 values as NCHW with NaN for missing, and gives the
members' results with the channels in member order: `member_means`, and where the card says so,
`member_variances` and `member_quantiles`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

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
    name: str
    card: Card
    graph: onnx.ModelProto
    files: Sequence[str] = ()
    takes_missing: bool = True
    """If not, missing values must be filled before they are fed."""
    weights: Sequence[object] = ()
    """Those that the graph has only stubs of."""

    @property
    def outputs(self) -> list[str]:
        spread = [VARIANCES] * bool(self.card.variances)
        return [MEANS, *spread, *[QUANTILES] * (self.card.distribution == "quantile")]

    @property
    def input_shape(self) -> list[int | None]:
        return editing.dimensions(editing.inputs(self.graph)[0])


def predictors(shape: Sequence[int | None]) -> onnx.ValueInfoProto:
    free = ("batch", "bands", "height", "width")
    return editing.floats(
        PREDICTORS, [size or name for size, name in zip(shape, free, strict=True)]
    )


def joined_graph(
    models: Sequence[Model], channels: Sequence[Sequence[int]], outputs: Sequence[str]
) -> onnx.ModelProto:
    """One graph with all the models' members. Each model reads its `channels` of the input.

    In one graph, the members share the memory for their intermediate results.
    """
    check_size(sum(weights.size(model.graph) for model in models), "MODELS")
    total = 1 + max(max(own) for own in channels)
    shape: list[int | None] = [None, total, None, None]
    for model in models:
        for axis in (0, 2, 3):
            size = model.input_shape[axis]
            if size and shape[axis] not in (None, size):
                raise ModelError(
                    f"{model.name} has another fixed tile or batch size than the models before "
                    "it; predict with each on its own, and merge the results."
                )
            shape[axis] = size or shape[axis]
    builder = editing.Builder(max(editing.opset(model.graph) for model in models))
    parts = [
        builder.include(model.graph, builder.channels(PREDICTORS, own, total), model.name)
        for model, own in zip(models, channels, strict=True)
    ]
    found = {
        name: [part[name] for part, m in zip(parts, models, strict=True) if name in m.outputs]
        for name in outputs
    }
    joined = {name: builder.join(tensors) for name, tensors in found.items() if tensors}
    return builder.finish(predictors(shape), joined, SHAPE)


def ensemble_targets(models: Sequence[Model]) -> list[Target]:
    """Return the targets of an ensemble's models, as the first model that names them has them."""
    for model in models:
        if any(target.name or target.units for target in model.card.targets):
            return model.card.targets
    return models[0].card.targets


def as_ensemble(members: Sequence[Model]) -> Model:
    """Models with the same card, as one."""
    first = members[0]
    graph = joined_graph(members, [range(len(first.card.bands))] * len(members), first.outputs)
    card = structs.replace(first.card, members=sum(model.card.members for model in members))
    files = [file for model in members for file in model.files]
    return Model(first.name, card, graph, files, weights=[model.weights for model in members])


def to_file(model: Model) -> onnx.ModelProto:
    """The self-describing file: the card, and the merged `mean` and `variance` for other tools."""
    card, builder = model.card, editing.Builder(editing.opset(model.graph))
    inner = builder.include(model.graph, PREDICTORS, model.name)

    def per_member(output: str, stride: int, count: int) -> list[str]:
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
        merged["variance"] = builder.add("Add", aleatoric, epistemic)
    outputs = merged | {name: inner[name] for name in model.outputs}
    file = weights.filled(builder.finish(predictors(model.input_shape), outputs, SHAPE))
    file.producer_name = "TerraSigma"
    onnx.helper.set_model_props(file, {cards.KEY: cards.encode(card)})
    return file


def from_file(file: onnx.ModelProto, text: str, name: str) -> Model:
    """The model in one of our own files, whose card is `text`."""
    model = Model(name, cards.decode(text, name, Card), file)
    fed = editing.inputs(file)
    if (
        [value.name for value in fed] != [PREDICTORS]
        or len(model.input_shape) != 4
        or model.input_shape[1] != len(model.card.bands)
        or not set(model.outputs) <= {value.name for value in file.graph.output}
    ):
        raise ModelError(
            f"The network in {name} does not fit its card; copy, train or import the model again."
        )
    return model
