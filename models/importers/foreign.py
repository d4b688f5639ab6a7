"""Bring someone else's ONNX graph to our own form, given what its inputs and outputs mean."""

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

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


@dataclass(frozen=True)
class Meaning:
    """Outputs are named as `name`, or as `name:2` for one channel, counted from 1."""

    mean: Sequence[str]
    spread: Sequence[str] = ()
    spread_kind: str = "variance"
    """`variance`, `sd` or `logvariance`."""
    channels_last: bool | None = None
    bands: int | None = None
    scale: Sequence[float] = (1,)
    offset: Sequence[float] = (0,)
    """The network is fed value × scale + offset."""
    output_scale: Sequence[float] = (1,)
    output_offset: Sequence[float] = (0,)
    fill: bool = True
    """Whether the graph feeds 0 for missing values. If not, the caller must fill them."""
    smaller_output: str | None = None
    """What an output smaller than the input is: `centred`, or `coarser` over the same ground."""
    channel_names: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Output:
    channels: int
    size: tuple[int, int]
    axes: str
    """`NCHW`, `NHWC` or `NHW`."""


def _layout(fed: onnx.ValueInfoProto, name: str, declared: bool | None) -> bool:
    """Whether the input has its channels last."""
    _, second, third, last = editing.dimensions(fed)
    if declared is not None:
        return declared
    if (second is None) != (last is None) and (third is None or (second or last or 0) < third):
        return second is None
    if second != last and third in (second, last):  # the two equal sizes are the tile's
        return third == second
    if second and third and last and second != last and min(second, last) < third:
        return last < second
    if second is None and last is None:
        return False  # ONNX's own convention
    raise ModelError(
        f"The input of {name} has the shape {editing.dimensions(fed)}, in which the bands could "
        "come first or last; say which with importmodel's LAYOUT."
    )


def _trial(
    graph: onnx.ModelProto, name: str, shape: Sequence[int | None], last: bool
) -> tuple[tuple[int, int], dict[str, _Output]]:
    """Run the graph once, because declared output shapes are often missing or wrong."""
    [fed] = editing.inputs(graph)
    session = Session(graph, name, optimise=False)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(fed.type.tensor_type.elem_type)
    for side in TRIAL_SIZES:
        batch, bands, height, width = shape[0] or 1, shape[1], shape[2] or side, shape[3] or side
        sizes = (batch, height, width, bands) if last else (batch, bands, height, width)
        try:
            results = session({fed.name: np.zeros([size or 1 for size in sizes], dtype)})
            break
        except ModelError:
            if side == TRIAL_SIZES[-1]:
                raise
    outputs = {}
    for output, value in results.items():
        found = np.shape(value) if isinstance(value, np.ndarray) else ()
        if len(found) == 3:
            outputs[output] = _Output(1, found[1:], "NHW")
        elif len(found) == 4:
            fits_first, fits_last = found[2:] == (height, width), found[1:3] == (height, width)
            if fits_last if fits_first != fits_last else last:
                outputs[output] = _Output(found[3], found[1:3], "NHWC")
            else:
                outputs[output] = _Output(found[1], found[2:], "NCHW")
    return (height, width), outputs


def _select(names: Sequence[str], outputs: dict[str, _Output], model: str) -> list[tuple[str, int]]:
    """The (output, channel) pairs that the names stand for."""
    selected: list[tuple[str, int]] = []
    for name in names:
        stem, _, number = name.rpartition(":")
        if name in outputs:
            selected += [(name, channel) for channel in range(outputs[name].channels)]
        elif stem in outputs and number.isdecimal() and 1 <= int(number) <= outputs[stem].channels:
            selected.append((stem, int(number) - 1))
        else:
            has = ", ".join(f"{key} ({value.channels} channels)" for key, value in outputs.items())
            raise ModelError(
                f"{model} has no output {name} that is a map; its maps are: {has or 'none'}."
            )
    return selected


def _check_count(numbers: Sequence[float], count: int, what: str, model: str) -> None:
    if len(numbers) not in (1, count):
        raise ModelError(
            f"{model} has {count} {what}, but {len(numbers)} numbers are given to scale them; "
            "give one for all, or one for each."
        )


def _input_shape(
    graph: onnx.ModelProto, name: str, meaning: Meaning
) -> tuple[list[int | None], bool]:
    fed = editing.inputs(graph)
    if len(fed) != 1 or len(editing.dimensions(fed[0])) != 4:
        found = ", ".join(f"{value.name} {editing.dimensions(value)}" for value in fed) or "nothing"
        raise ModelError(
            f"{name} takes {found}; a model must take one image, as (batch, bands, rows, columns) "
            "or with the bands last."
        )
    last = _layout(fed[0], name, meaning.channels_last)
    sizes = editing.dimensions(fed[0])
    shape = [sizes[axis] for axis in ((0, 3, 1, 2) if last else range(4))]
    shape[1] = shape[1] or meaning.bands
    if shape[1] is None:
        raise ModelError(f"{name} does not say how many bands it takes; give BAND_NAMES.")
    return shape, last


def adapt(graph: onnx.ModelProto, name: str, meaning: Meaning) -> Model:
    """The model in our form. Maps that `meaning` does not name become further targets."""
    shape, last = _input_shape(graph, name, meaning)
    bands = shape[1] or 0
    tile, outputs = _trial(graph, name, shape, last)
    means, spreads = _select(meaning.mean, outputs, name), _select(meaning.spread, outputs, name)
    if (spreads and len(spreads) != len(means)) or set(means) & set(spreads):
        raise ModelError(
            f"{name} has {len(means)} means and {len(spreads)} spreads as declared; "
            "name one spread for each mean, in another channel."
        )
    size = outputs[means[0][0]].size
    if any(outputs[output].size != size for output, _ in means + spreads):
        raise ModelError(
            f"The outputs of {name} differ in size; name only those that belong together."
        )
    alike = [output for output, value in outputs.items() if value.size == size]
    further = [pair for pair in _select(alike, outputs, name) if pair not in means + spreads]
    for numbers in (meaning.scale, meaning.offset):
        _check_count(numbers, bands, "bands", name)
    for numbers in (meaning.output_scale, meaning.output_offset):
        _check_count(numbers, len(means), "means", name)

    builder = editing.Builder(editing.opset(graph))
    inner = builder.include(graph, _feed(builder, graph, meaning, last), name)
    maps = {output: _as_nchw(builder, inner[output], outputs[output].axes) for output in alike}

    def doubled() -> tuple[int, int]:
        larger = [*shape[:2], 2 * tile[0], 2 * tile[1]]
        return _trial(graph, name, larger, last)[1][means[0][0]].size

    if _is_coarser(name, meaning.smaller_output, tile, size, None if any(shape[2:]) else doubled):
        zoom = [1.0, 1.0, tile[0] / size[0], tile[1] / size[1]]
        maps = {key: builder.add("Resize", value, "", zoom) for key, value in maps.items()}

    def gather(pairs: Sequence[tuple[str, int]]) -> str:
        if len({output for output, _ in pairs}) > 1:
            return builder.join([gather([pair]) for pair in pairs])
        output = pairs[0][0]
        return builder.channels(maps[output], [c for _, c in pairs], outputs[output].channels)

    mean = builder.linear(gather(means), meaning.output_scale, meaning.output_offset)
    results = {MEANS: builder.join([mean, gather(further)] if further else [mean])}
    if spreads:
        spread = gather(spreads)
        if meaning.spread_kind == "sd":
            spread = builder.add("Mul", spread, spread)
        elif meaning.spread_kind == "logvariance":
            spread = builder.add("Exp", spread)
        results[VARIANCES] = builder.linear(spread, np.square(meaning.output_scale).tolist(), [0])

    def title(output: str, channel: int) -> str | None:
        known = meaning.channel_names.get(output, [])
        if channel < len(known) and known[channel]:
            return known[channel]
        if (output, channel) in means and len(meaning.mean) == 1:
            return None
        return output if outputs[output].channels == 1 else f"{output} {channel + 1}"

    targets = [Target(title(*pair), has_variance=bool(spreads)) for pair in means]
    targets += [Target(title(*pair), has_variance=False) for pair in further]
    card = Card(bands=[Band()] * bands, targets=targets)
    adapted = builder.finish(predictors(shape), results, SHAPE)
    return Model(name, card, adapted, takes_missing=meaning.fill)


def _feed(builder: editing.Builder, graph: onnx.ModelProto, meaning: Meaning, last: bool) -> str:
    fed = builder.linear(PREDICTORS, meaning.scale, meaning.offset)
    if meaning.fill:
        fed = builder.add("Where", builder.add("IsNaN", fed), 0.0, fed)
    if last:
        fed = builder.add("Transpose", fed, perm=[0, 2, 3, 1])
    dtype = editing.inputs(graph)[0].type.tensor_type.elem_type
    if dtype not in _FLOATS:
        limits = np.iinfo(onnx.helper.tensor_dtype_to_np_dtype(dtype))
        fed = builder.add("Clip", builder.add("Round", fed), float(limits.min), float(limits.max))
    return fed if dtype == onnx.TensorProto.FLOAT else builder.add("Cast", fed, to=dtype)


def _as_nchw(builder: editing.Builder, tensor: str, axes: str) -> str:
    tensor = builder.add("Cast", tensor, to=onnx.TensorProto.FLOAT)
    if axes == "NHW":
        return builder.add("Unsqueeze", tensor, [1])
    return builder.add("Transpose", tensor, perm=[0, 3, 1, 2]) if axes == "NHWC" else tensor


def _is_coarser(
    name: str,
    declared: str | None,
    tile: tuple[int, int],
    size: tuple[int, int],
    doubled: Callable[[], tuple[int, int]] | None,
) -> bool:
    """Whether a smaller output covers the whole tile with larger pixels, and not its middle.

    Where the network takes other sizes, its output for a `doubled` tile tells which.
    """
    if size[0] >= tile[0] or tile[0] % size[0] or tile[1] % size[1] or size == (1, 1):
        return False
    if doubled:
        return doubled()[0] == 2 * size[0]
    if declared is None:
        raise ModelError(
            f"{name} turns {tile[1]} × {tile[0]} pixels into {size[1]} × {size[0]}, which may be "
            "the tile's middle or all of it at a coarser resolution; say which with "
            "importmodel's SMALLER_OUTPUT."
        )
    return declared == "coarser"
