"""Import an ONNX model that carries the metadata of Deepness, another QGIS plugin."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
import onnx
from msgspec import Meta, Struct, structs

from ..errors import ModelError
from ..format.card import Count, Positive, Real
from ..format.model import Model
from .foreign import Meaning, adapt


class _Settings(Struct):
    """The entries of Deepness's metadata that are used. Each is JSON, and each may be missing."""

    model_type: str = "Regressor"
    class_names: dict[int, str] | list[dict[int, str]] = []
    resolution: Positive | None = None
    """The side of a pixel, in centimetres."""
    tile_size: Count | None = None
    tiles_overlap: Annotated[float, Meta(ge=0, lt=100)] | None = None
    """The overlap of neighbouring tiles, in percent of the tile size."""
    standardization_mean: Annotated[list[Real], Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: [0.0]
    )
    standardization_std: Annotated[list[Positive], Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: [1.0]
    )
    reg_output_scaling: Real = 1.0


_MODEL_TYPES = ("Regressor", "Segmentor", "Detector", "Superresolution", "Recognition")

_TELLING_KEYS = {
    "tiles_overlap",
    "standardization_mean",
    "standardization_std",
    "reg_output_scaling",
}
"""The keys that mark a Deepness model. Other programs also write keys such as `resolution`."""


def is_deepness(metadata: Mapping[str, str]) -> bool:
    """Return whether a model's metadata was written for Deepness."""
    model_type = metadata.get("model_type", "").strip('"')
    return model_type in _MODEL_TYPES or bool(_TELLING_KEYS & set(metadata))


def _channel_names(settings: _Settings, outputs: Sequence[str]) -> dict[str, list[str]]:
    """Return the names of each output's channels, which Deepness calls classes."""
    classes = settings.class_names
    by_output = classes if isinstance(classes, list) else [classes]
    return {
        output: [names.get(channel, "") for channel in range(len(names))]
        for output, names in zip(outputs, by_output, strict=False)
    }


def from_deepness(
    graph: onnx.ModelProto, metadata: Mapping[str, str], name: str, bands: int | None
) -> Model:
    """Return a Deepness model in TerraSigma's form, so that it runs as it does in Deepness.

    Deepness always gives the network (value / 255 − mean) / std. It places an output that is
    smaller than the tile in the tile's middle. `bands` is the number of bands to give a model that
    takes any number.
    """
    try:
        keys = set(metadata) & set(_Settings.__struct_fields__)
        values = {key: msgspec.json.decode(metadata[key]) for key in keys}
        settings = msgspec.convert(values, _Settings, str_keys=True)
        means, stds = settings.standardization_mean, settings.standardization_std
        # A single mean or std is repeated for all bands.
        count = max(len(means), len(stds))
        pairs = list(zip(means * (count // len(means)), stds * (count // len(stds)), strict=True))
    except (msgspec.MsgspecError, ValueError) as error:
        raise ModelError(
            f"The Deepness metadata in {name} is damaged ({error}); copy or export the model again."
        ) from error
    if settings.model_type in ("Detector", "Recognition"):
        raise ModelError(
            f"{name} is a Deepness {settings.model_type}, which does not give a value for each "
            "pixel; run it in Deepness."
        )
    outputs = [value.name for value in graph.graph.output]
    meaning = Meaning(
        mean=outputs,
        channels_last=False,
        bands=bands,
        scale=[1 / (255 * std) for _, std in pairs],
        offset=[-mean / std for mean, std in pairs],
        output_scale=[settings.reg_output_scaling],
        smaller_output="centred",
        channel_names=_channel_names(settings, outputs),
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
        origin=f"the Deepness {settings.model_type} {name}",
    )
    return replace(model, card=card)
