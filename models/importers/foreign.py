"""Wrap an ONNX graph that was made elsewhere, so that it has TerraSigma's input and outputs.

`format/model.py` describes that form. The caller says what the graph's own input and outputs mean.
In names of axes, N is the batch, C the channel, H the row and W the column.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from ..errors import ModelError
from ..format.card import Band, Card, MapClass, Target
from ..format.model import Model, predictors
from ..graphs import editing
from ..graphs.tensors import MEANS, PREDICTORS, SHAPE, VARIANCES
from .outputs import Output, TrialRuns

_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)

_END = 2**31 - 1
"""As the end of a slice, this means the end of the axis."""

_Channel = tuple[str, int]
"""The name of an output, and the index of one of its channels."""


@dataclass(frozen=True)
class Meaning:
    """What a graph's input and outputs mean.

    An output is named as `name` for all its channels, or as `name:2` for one, counted from 1.
    Each scale and offset has one number for all channels, or one for each.
    """

    mean: Sequence[str]
    """The outputs that hold the means."""
    spread: Sequence[str] = ()
    """The outputs that hold the spread of each mean, if there are any."""
    spread_kind: str = "variance"
    """What the spreads are: `variance`, `sd` or `logvariance`."""
    channels_last: bool | None = None
    """Whether the input has its bands on the last axis. With None, the input's shape decides."""
    bands: int | None = None
    """The number of bands, for a graph that takes any number."""
    scale: Sequence[float] = (1,)
    offset: Sequence[float] = (0,)
    """The network gets value × scale + offset."""
    output_scale: Sequence[float] = (1,)
    output_offset: Sequence[float] = (0,)
    """The mean is output × output_scale + output_offset."""
    fill: bool = True
    """Whether the network gets 0 for a missing value. If not, the caller must fill those values."""
    smaller_output: str | None = None
    """What an output smaller than the input is: `centred`, or `coarser` over the same ground."""
    tile_size: int | None = None
    """A side that the network is said to take. It is tried if no usual side works."""
    channel_names: Callable[[str, int], Sequence[str]] | None = None
    """A function that takes an output and its number of channels, and returns their names."""
    classes: str | None = None
    """If the means tell classes apart, what they are: `logits`, `probabilities`, or `unknown`."""
    first_code: int = 1
    """The code of the first class."""


def _has_channels_last(graph_input: onnx.ValueInfoProto, name: str, declared: bool | None) -> bool:
    """Return whether the input is NHWC and not NCHW. Unless that is declared, its shape must tell.

    The third axis is a side of the tile in both orders. The bands are on the second or the last.
    """
    _, second, third, last = editing.dimensions(graph_input)
    if declared is not None:
        return declared
    # If only one of those two has a fixed size, it holds the bands, provided that the tile's side
    # is larger or not fixed.
    if (second is None) != (last is None) and (third is None or (second or last or 0) < third):
        return second is None
    # If two sizes are equal, they are the sides of the tile.
    if second != last and third in (second, last):
        return third == second
    # If all sizes are fixed, the smallest is the number of bands.
    if second and third and last and second != last and min(second, last) < third:
        return last < second
    if second is None and last is None:
        return False  # NCHW is ONNX's own convention.
    raise ModelError(
        f"The input of {name} has the shape {editing.dimensions(graph_input)}, in which the bands "
        "could come first or last; say which with LAYOUT in “Import a model” (importmodel)."
    )


def _named_channels(names: Sequence[str], outputs: dict[str, Output], model: str) -> list[_Channel]:
    """Return the channels that names such as `y` and `y:2` stand for."""
    channels: list[_Channel] = []
    for name in names:
        stem, _, number = name.rpartition(":")
        if name in outputs:
            channels += [(name, channel) for channel in range(outputs[name].channels)]
        elif stem in outputs and number.isdecimal() and 1 <= int(number) <= outputs[stem].channels:
            channels.append((stem, int(number) - 1))
        else:
            maps = ", ".join(f"{key} ({value.channels} channels)" for key, value in outputs.items())
            raise ModelError(
                f"{model} has no output {name} that is a map; its maps are: {maps or 'none'}."
            )
    return channels


def _means_and_spreads(
    meaning: Meaning, outputs: dict[str, Output], name: str
) -> tuple[list[_Channel], list[_Channel]]:
    """Return the channels of the means and of the spreads. Refuse them if they do not match."""
    means = _named_channels(meaning.mean, outputs, name)
    spreads = _named_channels(meaning.spread, outputs, name)
    if (spreads and len(spreads) != len(means)) or set(means) & set(spreads):
        raise ModelError(
            f"The outputs that are named for {name} hold {len(means)} means and {len(spreads)} "
            "spreads; name one spread for each mean, in a different channel."
        )
    size = outputs[means[0][0]].size
    if any(outputs[output].size != size for output, _ in means + spreads):
        raise ModelError(
            f"The outputs of {name} differ in size; name only those that belong together."
        )
    return means, spreads


def _check_count(numbers: Sequence[float], count: int, what: str, model: str) -> None:
    """Refuse scales or offsets unless there is one for all `count` channels, or one for each."""
    if len(numbers) not in (1, count):
        raise ModelError(
            f"{model} has {count} {what}, but {len(numbers)} numbers are given to scale them; "
            "give one for all, or one for each."
        )


def _input_shape(
    graph: onnx.ModelProto, name: str, meaning: Meaning
) -> tuple[list[int | None], bool]:
    """Return the input's sizes in the order NCHW, and whether the graph takes its channels last."""
    inputs = editing.inputs(graph)
    if len(inputs) != 1 or len(editing.dimensions(inputs[0])) != 4:
        listed = ", ".join(f"{value.name} {editing.dimensions(value)}" for value in inputs)
        raise ModelError(
            f"{name} takes {listed or 'nothing'}; a model must take one image, as "
            "(batch, bands, rows, columns) or with the bands last."
        )
    channels_last = _has_channels_last(inputs[0], name, meaning.channels_last)
    shape = list(editing.dimensions(inputs[0]))
    if channels_last:
        shape = [shape[axis] for axis in (0, 3, 1, 2)]
    shape[1] = shape[1] or meaning.bands
    if shape[1] is None:
        raise ModelError(f"{name} does not say how many bands it takes; give BAND_NAMES.")
    return shape, channels_last


def adapt(graph: onnx.ModelProto, name: str, meaning: Meaning) -> Model:
    """Return the graph as a model in TerraSigma's form. Messages call it `name`.

    Maps of the means' size that `meaning` does not name become further targets, without a variance.
    """
    shape, channels_last = _input_shape(graph, name, meaning)
    bands = shape[1] or 0
    runs = TrialRuns(graph, name, shape, channels_last, meaning.tile_size)
    outputs = runs.outputs
    means, spreads = _means_and_spreads(meaning, outputs, name)
    first_mean, _ = means[0]
    size = outputs[first_mean].size
    same_size = [output for output, value in outputs.items() if value.size == size]
    further = [c for c in _named_channels(same_size, outputs, name) if c not in means + spreads]
    if meaning.classes:
        further = []
    for numbers in (meaning.scale, meaning.offset):
        _check_count(numbers, bands, "bands", name)
    for numbers in (meaning.output_scale, meaning.output_offset):
        _check_count(numbers, len(means), "means", name)

    builder = editing.Builder(editing.opset(graph))
    inner = builder.include(graph, _network_input(builder, graph, meaning, channels_last), name)
    maps = {output: _as_nchw(builder, inner[output], outputs[output].axes) for output in same_size}
    if zoom := runs.coarseness(first_mean, meaning.smaller_output):
        maps = {key: builder.add("Resize", maps[key], "", [1.0, 1.0, *zoom]) for key in maps}
    elif meaning.smaller_output == "centred" and any(odd := runs.odd_margins(first_mean)):
        # The margin after the output is the wider one. Dropping a pixel makes the two equal.
        maps = {key: builder.add("Slice", maps[key], odd, [_END] * 2, [2, 3]) for key in maps}

    def gather(channels: Sequence[_Channel]) -> str:
        """Return one tensor with these channels, in this order."""
        if len({output for output, _ in channels}) > 1:
            return builder.join([gather([channel]) for channel in channels])
        output = channels[0][0]
        indexes = [index for _, index in channels]
        return builder.channels(maps[output], indexes, outputs[output].channels)

    mean = builder.linear(gather(means), meaning.output_scale, meaning.output_offset)
    if meaning.classes:
        are_logits = meaning.classes == "logits" or (
            meaning.classes == "unknown"
            and not _seem_probabilities(graph, first_mean, outputs[first_mean])
        )
        mean = _as_probabilities(builder, mean, len(means), are_logits)
    results = {MEANS: builder.join([mean, gather(further)] if further else [mean])}
    if spreads:
        results[VARIANCES] = _as_variance(builder, gather(spreads), meaning)

    def target_name(output: str, index: int) -> str | None:
        count = outputs[output].channels
        names = meaning.channel_names(output, count) if meaning.channel_names else []
        if index < len(names) and names[index]:
            return names[index]
        if (output, index) in means and len(meaning.mean) == 1:
            return None
        return output if count == 1 else f"{output} {index + 1}"

    targets = [Target(target_name(*channel), has_variance=bool(spreads)) for channel in means]
    targets += [Target(target_name(*channel), has_variance=False) for channel in further]
    classes = []
    if meaning.classes:
        count = max(2, len(means))
        names = meaning.channel_names(first_mean, count) if meaning.channel_names else [""] * count
        codes = range(meaning.first_code, meaning.first_code + count)
        classes = [
            MapClass(code, own or f"class {code}") for code, own in zip(codes, names, strict=True)
        ]
        targets = [Target(own.name, has_variance=False) for own in classes]
    card = Card(bands=[Band()] * bands, targets=targets, classes=classes)
    adapted = builder.finish(predictors(runs.shape), results, SHAPE)
    return Model(name, card, adapted, takes_missing=meaning.fill)


def _network_input(
    builder: editing.Builder, graph: onnx.ModelProto, meaning: Meaning, channels_last: bool
) -> str:
    """Add the steps that turn raw predictors into what the graph takes, and return that tensor."""
    tensor = builder.linear(PREDICTORS, meaning.scale, meaning.offset)
    if meaning.fill:
        tensor = builder.add("Where", builder.add("IsNaN", tensor), 0.0, tensor)
    if channels_last:
        tensor = builder.add("Transpose", tensor, perm=[0, 2, 3, 1])
    dtype = editing.inputs(graph)[0].type.tensor_type.elem_type
    if dtype not in _FLOAT_TYPES:
        limits = np.iinfo(onnx.helper.tensor_dtype_to_np_dtype(dtype))
        rounded = builder.add("Round", tensor)
        tensor = builder.add("Clip", rounded, float(limits.min), float(limits.max))
    return tensor if dtype == onnx.TensorProto.FLOAT else builder.add("Cast", tensor, to=dtype)


def _seem_probabilities(graph: onnx.ModelProto, name: str, output: Output) -> bool:
    """Return whether an output holds probabilities and not logits, where nobody has said which.

    A single channel counts as a probability, because Deepness cuts it at 0.5.
    """
    is_sigmoid = any(node.op_type == "Sigmoid" and name in node.output for node in graph.graph.node)
    return output.channels == 1 or is_sigmoid or output.sums_to_one


def _as_probabilities(
    builder: editing.Builder, tensor: str, channels: int, are_logits: bool
) -> str:
    """Add the steps that turn scores into probabilities that sum to one, and return those.

    A single channel tells two classes apart, and stands for the second.
    """
    if channels == 1:
        second = (
            builder.add("Sigmoid", tensor) if are_logits else builder.add("Clip", tensor, 0.0, 1.0)
        )
        return builder.join([builder.add("Sub", 1.0, second), second])
    if are_logits:
        return builder.add("Softmax", tensor, axis=1)
    positive = builder.add("Max", tensor, 1e-20)
    return builder.add("Div", positive, builder.add("ReduceSum", positive, [1]))


def _as_variance(builder: editing.Builder, spread: str, meaning: Meaning) -> str:
    """Add the steps that turn a spread into the variance of the scaled mean, and return that."""
    variance = spread
    if meaning.spread_kind == "sd":
        variance = builder.add("Mul", spread, spread)
    elif meaning.spread_kind == "logvariance":
        variance = builder.add("Exp", spread)
    return builder.linear(variance, np.square(meaning.output_scale).tolist(), [0])


def _as_nchw(builder: editing.Builder, tensor: str, axes: str) -> str:
    """Add the steps that turn an output with these axes into float32 NCHW, and return that."""
    tensor = builder.add("Cast", tensor, to=onnx.TensorProto.FLOAT)
    if axes == "NHW":
        return builder.add("Unsqueeze", tensor, [1])
    return builder.add("Transpose", tensor, perm=[0, 3, 1, 2]) if axes == "NHWC" else tensor
