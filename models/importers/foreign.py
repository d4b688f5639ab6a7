"""Wrap an ONNX graph that was made elsewhere, so that it has TerraSigma's input and outputs.

`format/model.py` describes that form. The caller says what the graph's own input and outputs mean.
In names of axes, N is the batch, C the channel, H the row and W the column.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from ..errors import ModelError
from ..format.card import Band, Card, Target
from ..format.model import Model, predictors
from ..graphs import editing
from ..graphs.sessions import Session
from ..graphs.tensors import MEANS, PREDICTORS, SHAPE, TRIAL_SIZES, VARIANCES

_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)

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
    channel_names: dict[str, list[str]] = field(default_factory=dict)
    """The names of each output's channels, where they are known."""


@dataclass(frozen=True)
class _Output:
    """The shape of an output that is a map."""

    channels: int
    size: tuple[int, int]
    """The height and the width."""
    axes: str
    """The order of the axes: `NCHW`, `NHWC` or `NHW`."""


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


def _trial_run(
    graph: onnx.ModelProto, name: str, shape: Sequence[int | None], channels_last: bool
) -> tuple[tuple[int, int], dict[str, _Output]]:
    """Run the graph on a tile of zeros. Return the tile's size, and the outputs that are maps.

    The run is needed because the shapes that a graph declares for its outputs are often missing or
    wrong. `shape` is the input's, as NCHW. If it leaves the tile's size open, several are tried.
    """
    [graph_input] = editing.inputs(graph)
    session = Session(graph, name, optimise=False)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(graph_input.type.tensor_type.elem_type)
    batch, bands = shape[0] or 1, shape[1] or 1
    for side in TRIAL_SIZES:
        height, width = shape[2] or side, shape[3] or side
        sizes = (batch, height, width, bands) if channels_last else (batch, bands, height, width)
        try:
            results = session({graph_input.name: np.zeros(sizes, dtype)})
            break
        except ModelError:
            if side == TRIAL_SIZES[-1]:
                raise
    outputs = {}
    for output, value in results.items():
        output_shape = np.shape(value) if isinstance(value, np.ndarray) else ()
        if len(output_shape) == 3:
            outputs[output] = _Output(1, output_shape[1:], "NHW")
        elif len(output_shape) == 4:
            fits_nchw = output_shape[2:] == (height, width)
            fits_nhwc = output_shape[1:3] == (height, width)
            # If both orders fit the tile, or neither does, the output has the order of the input.
            is_nhwc = channels_last if fits_nchw == fits_nhwc else fits_nhwc
            if is_nhwc:
                outputs[output] = _Output(output_shape[3], output_shape[1:3], "NHWC")
            else:
                outputs[output] = _Output(output_shape[1], output_shape[2:], "NCHW")
    return (height, width), outputs


def _named_channels(
    names: Sequence[str], outputs: dict[str, _Output], model: str
) -> list[_Channel]:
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
    meaning: Meaning, outputs: dict[str, _Output], name: str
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
    tile, outputs = _trial_run(graph, name, shape, channels_last)
    means, spreads = _means_and_spreads(meaning, outputs, name)
    first_mean, _ = means[0]
    size = outputs[first_mean].size
    same_size = [output for output, value in outputs.items() if value.size == size]
    further = [c for c in _named_channels(same_size, outputs, name) if c not in means + spreads]
    for numbers in (meaning.scale, meaning.offset):
        _check_count(numbers, bands, "bands", name)
    for numbers in (meaning.output_scale, meaning.output_offset):
        _check_count(numbers, len(means), "means", name)

    builder = editing.Builder(editing.opset(graph))
    inner = builder.include(graph, _network_input(builder, graph, meaning, channels_last), name)
    maps = {output: _as_nchw(builder, inner[output], outputs[output].axes) for output in same_size}

    def size_for_doubled_tile() -> tuple[int, int]:
        doubled = [*shape[:2], 2 * tile[0], 2 * tile[1]]
        _, larger_outputs = _trial_run(graph, name, doubled, channels_last)
        return larger_outputs[first_mean].size

    has_fixed_tile = any(shape[2:])
    measure_doubled = None if has_fixed_tile else size_for_doubled_tile
    if _is_coarser(name, meaning.smaller_output, tile, size, measure_doubled):
        zoom = [1.0, 1.0, tile[0] / size[0], tile[1] / size[1]]
        maps = {key: builder.add("Resize", value, "", zoom) for key, value in maps.items()}

    def gather(channels: Sequence[_Channel]) -> str:
        """Return one tensor with these channels, in this order."""
        if len({output for output, _ in channels}) > 1:
            return builder.join([gather([channel]) for channel in channels])
        output = channels[0][0]
        indexes = [index for _, index in channels]
        return builder.channels(maps[output], indexes, outputs[output].channels)

    mean = builder.linear(gather(means), meaning.output_scale, meaning.output_offset)
    results = {MEANS: builder.join([mean, gather(further)] if further else [mean])}
    if spreads:
        results[VARIANCES] = _as_variance(builder, gather(spreads), meaning)

    def target_name(output: str, index: int) -> str | None:
        names = meaning.channel_names.get(output, [])
        if index < len(names) and names[index]:
            return names[index]
        if (output, index) in means and len(meaning.mean) == 1:
            return None
        return output if outputs[output].channels == 1 else f"{output} {index + 1}"

    targets = [Target(target_name(*channel), has_variance=bool(spreads)) for channel in means]
    targets += [Target(target_name(*channel), has_variance=False) for channel in further]
    card = Card(bands=[Band()] * bands, targets=targets)
    adapted = builder.finish(predictors(shape), results, SHAPE)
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


def _is_coarser(
    name: str,
    declared: str | None,
    tile: tuple[int, int],
    size: tuple[int, int],
    measure_doubled: Callable[[], tuple[int, int]] | None,
) -> bool:
    """Return whether an output of this `size` covers the whole tile with larger pixels.

    A smaller output may also be the tile's middle. If the network takes tiles of any size,
    `measure_doubled` gives the output's size for a tile twice as large, which tells the two cases
    apart. Otherwise the case must be `declared`.
    """
    if size[0] >= tile[0] or tile[0] % size[0] or tile[1] % size[1] or size == (1, 1):
        return False
    if measure_doubled:
        return measure_doubled()[0] == 2 * size[0]
    if declared is None:
        raise ModelError(
            f"{name} turns {tile[1]} × {tile[0]} pixels into {size[1]} × {size[0]}, which may be "
            "the tile's middle or all of it at a coarser resolution; say which with "
            "SMALLER_OUTPUT in “Import a model” (importmodel)."
        )
    return declared == "coarser"
