"""Import an ONNX model that carries the metadata of Deepness, another QGIS plugin."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import msgspec
import onnx
from msgspec import Meta, Struct, structs

from ..errors import ModelError
from ..format.card import Count, Positive, Real
from ..format.model import Model
from .foreign import Meaning, adapt


class _Settings(Struct):
    """The entries of Deepness's metadata that are used. Each may be missing."""

    model_type: str | None = None
    class_names: dict[int, str | int] | list[dict[int, str | int]] | None = None
    resolution: Positive | None = None
    """The side of a pixel, in centimetres."""
    tile_size: Count | None = None
    tiles_overlap: Annotated[float, Meta(ge=0, lt=100)] | None = None
    """The overlap of neighbouring tiles, in percent of the tile size."""
    standardization_mean: Annotated[list[Real], Meta(min_length=1)] | None = None
    standardization_std: Annotated[list[Positive], Meta(min_length=1)] | None = None
    reg_output_scaling: Real = 1.0


_MODEL_TYPES = ("Regressor", "Segmentor", "Detector", "Superresolution", "Recognition")

_COMMON_KEYS = ("model_type", "class_names", "resolution", "tile_size")
"""The keys that other programs write too, with values such as `unet` or `10 m`."""

_STANDARDISATION = ("standardization_mean", "standardization_std")


def _parsed(text: str) -> Any:
    """Return the value of an entry that is JSON or a Python literal, and otherwise its text."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def _entries(metadata: Mapping[str, str]) -> dict[str, Any]:
    """Return the values that the metadata has under Deepness's keys."""
    texts = dict(metadata)
    if "names" in texts:  # This is the older key.
        texts.setdefault("class_names", texts["names"])
    entries = {key: _parsed(texts[key]) for key in _Settings.__struct_fields__ if key in texts}
    if isinstance(entries.get("model_type"), str):
        entries["model_type"] = entries["model_type"].capitalize()
    return {key: value for key, value in entries.items() if value is not None}


def _settings(entries: Mapping[str, Any]) -> _Settings:
    """Check the entries. Like Deepness, this accepts a number that is written as a string."""
    return msgspec.convert(entries, _Settings, strict=False)


def _is_readable(key: str, value: Any) -> bool:
    """Return whether a value is of the kind that Deepness expects under this key."""
    try:
        return _settings({key: value}).model_type in (None, *_MODEL_TYPES)
    except msgspec.ValidationError:
        return False


def is_deepness(metadata: Mapping[str, str]) -> bool:
    """Return whether a model's metadata was written for Deepness. One entry is enough."""
    entries = _entries(metadata)
    return any(key not in _COMMON_KEYS or _is_readable(key, entries[key]) for key in entries)


def _channel_names(
    graph: onnx.ModelProto, settings: _Settings, output: str, count: int
) -> list[str]:
    """Return the names of an output's `count` channels, which Deepness calls classes."""
    classes = settings.class_names or []
    by_output = classes if isinstance(classes, list) else [classes]
    position = [value.name for value in graph.graph.output].index(output)
    names = by_output[position] if position < len(by_output) else {}
    is_sigmoid = settings.model_type != "Regressor" or any(
        node.op_type == "Sigmoid" and output in node.output for node in graph.graph.node
    )
    # One sigmoid channel tells two classes apart, and gives the probability of the second.
    first = 1 if is_sigmoid and count == 1 and len(names) == 2 else 0
    return [str(names.get(first + channel, "")) for channel in range(count)]


def _read(metadata: Mapping[str, str], name: str) -> tuple[_Settings, list[tuple[float, float]]]:
    """Return the settings, and the mean and std of each band, or one such pair for all bands."""
    entries = _entries(metadata)
    if not all(key in entries for key in _STANDARDISATION):  # Deepness ignores one alone.
        entries = {key: entries[key] for key in entries if key not in _STANDARDISATION}
    try:
        settings = _settings(entries)
        means, stds = settings.standardization_mean or [0], settings.standardization_std or [1]
        if len(means) != len(stds) and min(len(means), len(stds)) > 1:
            raise ValueError(f"it has {len(means)} means and {len(stds)} standard deviations")
    except (msgspec.ValidationError, ValueError) as error:
        raise ModelError(
            f"The Deepness metadata in {name} is damaged ({error}); copy or export the model again."
        ) from error
    count = max(len(means), len(stds))
    pairs = zip(means * (count // len(means)), stds * (count // len(stds)), strict=True)
    return settings, list(pairs)


def from_deepness(
    graph: onnx.ModelProto,
    metadata: Mapping[str, str],
    name: str,
    bands: int | None,
    stated: Meaning | None = None,
    as_classes: bool = False,
) -> Model:
    """Return a Deepness model in TerraSigma's form, so that it runs as it does in Deepness.

    Deepness always gives the network (value / 255 − mean) / std. It places an output that is
    smaller than the tile in the tile's middle. `bands` is the number of bands to give a model that
    takes any number. Every output is a mean, unless the user has `stated` what the outputs mean.
    With `as_classes`, a segmentor's first output gives the probabilities of its classes.
    """
    settings, pairs = _read(metadata, name)
    if settings.model_type in ("Detector", "Recognition"):
        raise ModelError(
            f"{name} is a Deepness {settings.model_type}, which does not give a value for each "
            "pixel; run it in Deepness."
        )
    if as_classes and settings.model_type in ("Segmentor", None):
        stated = Meaning([graph.graph.output[0].name], classes="unknown", first_code=0)
    stated = stated or Meaning([value.name for value in graph.graph.output])
    meaning = replace(
        stated,
        channels_last=bool(stated.channels_last),
        bands=len(pairs) if len(pairs) > 1 else bands,
        scale=[1 / (255 * std) for _, std in pairs],
        offset=[-mean / std for mean, std in pairs],
        output_scale=[settings.reg_output_scaling * scale for scale in stated.output_scale],
        smaller_output=stated.smaller_output or "centred",
        tile_size=stated.tile_size or settings.tile_size,
        channel_names=partial(_channel_names, graph, settings),
    )
    model = adapt(graph, name, meaning)
    tile_size = model.input_shape[2] or settings.tile_size
    overlap = None
    if tile_size and settings.tiles_overlap is not None:
        overlap = int(tile_size * settings.tiles_overlap / 100)
    metres = settings.resolution and settings.resolution / 100
    card = structs.replace(
        model.card,
        pixel_size=(metres, metres) if metres else None,
        tile_size=tile_size,
        overlap=overlap,
        origin=f"the Deepness {settings.model_type or 'model'} {name}",
    )
    return replace(model, card=card)
