"""Models that carry the metadata of the Deepness plugin: each value JSON, and each optional."""

from __future__ import annotations

from collections.abc import Mapping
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
    model_type: str = "Regressor"
    class_names: dict[int, str] | list[dict[int, str]] = []
    resolution: Positive | None = None
    """Centimetres per pixel."""
    tile_size: Count | None = None
    tiles_overlap: Annotated[float, Meta(ge=0, lt=100)] | None = None
    """Percent."""
    standardization_mean: Annotated[list[Real], Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: [0.0]
    )
    standardization_std: Annotated[list[Positive], Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: [1.0]
    )
    reg_output_scaling: Real = 1.0


_TYPES = ("Regressor", "Segmentor", "Detector", "Superresolution", "Recognition")
_OWN_KEYS = {"tiles_overlap", "standardization_mean", "standardization_std", "reg_output_scaling"}


def is_deepness(metadata: Mapping[str, str]) -> bool:
    """Keys such as `resolution` alone prove nothing: other tools write them too."""
    return metadata.get("model_type", "").strip('"') in _TYPES or bool(_OWN_KEYS & set(metadata))


def from_deepness(
    graph: onnx.ModelProto, metadata: Mapping[str, str], name: str, bands: int | None
) -> Model:
    """Deepness always feeds (value / 255 − mean) / std, and centres a smaller output."""
    try:
        known = set(metadata) & set(_Settings.__struct_fields__)
        values = {key: msgspec.json.decode(metadata[key]) for key in known}
        settings = msgspec.convert(values, _Settings, str_keys=True)
        mean, std = settings.standardization_mean, settings.standardization_std
        count = max(len(mean), len(std))
        pairs = list(zip(mean * (count // len(mean)), std * (count // len(std)), strict=True))
    except (msgspec.MsgspecError, ValueError) as error:
        raise ModelError(f"The Deepness metadata in {name} is damaged ({error}).") from error
    if settings.model_type in ("Detector", "Recognition"):
        raise ModelError(
            f"{name} is a Deepness {settings.model_type}, which does not give a value for each "
            "pixel; run it in Deepness."
        )
    outputs = [value.name for value in graph.graph.output]
    classes = settings.class_names
    meaning = Meaning(
        mean=outputs,
        channels_last=False,
        bands=bands,
        scale=[1 / (255 * s) for _, s in pairs],
        offset=[-m / s for m, s in pairs],
        output_scale=[settings.reg_output_scaling],
        smaller_output="centred",
        channel_names={
            output: [names.get(i, "") for i in range(len(names))]
            for output, names in zip(
                outputs, classes if isinstance(classes, list) else [classes], strict=False
            )
        },
    )
    model = adapt(graph, name, meaning)
    tile, percent = model.input_shape[2] or settings.tile_size, settings.tiles_overlap
    metres = settings.resolution and settings.resolution / 100
    card = structs.replace(
        model.card,
        pixel_size=(metres, metres) if metres else None,
        tile_size=tile,
        overlap=int(tile * percent / 100) if tile and percent is not None else None,
        origin=f"the Deepness {settings.model_type} {name}",
    )
    return replace(model, card=card)
