"""The `predict` job."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .errors import Refusal
from .job import ExtraResult, parameter
from .kinds import (
    Box,
    Choice,
    Extent,
    FileInput,
    Flag,
    FolderDestination,
    Number,
    Numbers,
    RasterDestination,
    RasterInput,
    Text,
    VectorInput,
)
from .layers import EnsembleLayers, WritesRasters
from .limits import MAX_BANDS, MAX_LEVELS, MAX_TILE, check_overlap

LEVELS = Numbers(Number(0.0001, 0.9999))
BANDS = Numbers(Number(1, MAX_BANDS, whole=True))


def device_parameter() -> Any:
    text = "Where to compute: auto, cpu or cuda. auto takes an NVIDIA GPU if one works."
    return parameter(Choice(("auto", "cpu", "cuda")), "Device", text, default="auto", advanced=True)


@dataclass(frozen=True)
class PredictionOptions(WritesRasters):
    """How to predict, whatever the scene and the outputs."""

    models: tuple[str, ...] = parameter(
        FileInput(many=True),
        "Models",
        "One or more ONNX models; all their members form one ensemble. Each is a TerraSigma model, "
        "or any ONNX file with outputs named mean and variance, or with a single output.",
        required=True,
    )
    extent: Box | None = parameter(
        Extent(),
        "Extent",
        "Predict only this rectangle, written as xmin,xmax,ymin,ymax [CRS]. The values are those "
        "of a full run.",
    )
    mask: str | None = parameter(
        VectorInput(),
        "Mask polygons",
        "Predict only the pixels whose centre is in these polygons. The outputs cover the polygons' "
        "extent.",
    )
    quantile_levels: tuple[float, ...] = parameter(
        LEVELS,
        "Quantile levels",
        "The levels of the quantiles, as fractions. 0.05 and 0.95 bound the 90 % interval.",
        default=(0.05, 0.5, 0.95),
        advanced=True,
    )
    thresholds: tuple[float, ...] = parameter(
        Numbers(),
        "Thresholds",
        "The values, in the map's units, for which to map the probability of that value or more. "
        "0 gives the probability of more than 0.",
        default=(),
    )
    bands: tuple[int, ...] | None = parameter(
        BANDS,
        "Bands",
        "The numbers of the bands to feed the model, from 1, in the model's order, such as 3,2,1. "
        "Without it, bands are matched by name where both sides have names, else by order.",
        advanced=True,
    )
    tile_size: int | None = parameter(
        Number(1, MAX_TILE, whole=True),
        "Tile size",
        "The side of a tile, in pixels. Without it, it is chosen to suit the model.",
        advanced=True,
    )
    overlap: int | None = parameter(
        Number(0, MAX_TILE, whole=True),
        "Overlap",
        "How many pixels neighbouring tiles share. Without it, the model's own setting, or 64.",
        advanced=True,
    )
    blend: str = parameter(
        Choice(("feather", "average")),
        "Blend",
        "How overlapping tiles are joined: feather fades one into the next and leaves no seams; "
        "average is the plain average.",
        default="feather",
        advanced=True,
    )
    precision: str = parameter(
        Choice(("auto", "float32", "float16", "bfloat16", "int8")),
        "Precision",
        "The numbers that the network computes with: auto, float32, float16, bfloat16 or int8. auto "
        "takes the fastest that stays within 5 % of the predicted standard deviation on samples "
        "of this input.",
        default="auto",
        advanced=True,
    )
    device: str = device_parameter()
    scheduler: str | None = parameter(
        Text(),
        "Dask scheduler",
        "The address of a Dask cluster to predict on, such as tcp://127.0.0.1:8786. Its workers "
        "must reach the predictors and the models by the same paths.",
        advanced=True,
    )
    allow_out_of_range: bool = parameter(
        Flag(),
        "Allow values far outside the training range",
        "Predict even where the values look as if they were in other units than the model's.",
        default=False,
        advanced=True,
    )

    def check(self) -> None:
        if self.tile_size is not None and self.overlap is not None:
            check_overlap(self.overlap, self.tile_size)
        if len(self.quantile_levels) + len(self.thresholds) > MAX_LEVELS:
            raise Refusal(
                f"At most {MAX_LEVELS} quantile levels and thresholds can be mapped at once."
            )
        if "exceedance" in self.roles() and not self.thresholds:
            raise Refusal("EXCEEDANCE needs THRESHOLDS; give the values whose probability to map.")

    def roles(self) -> list[str]:
        """The kinds of layer that were asked for."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Scene(EnsembleLayers):
    input: str = parameter(
        RasterInput(),
        "Predictors",
        "The raster to predict from, with the bands and units that the model was trained on.",
        required=True,
    )


@dataclass(frozen=True)
class Predict(PredictionOptions, _Scene):
    id = "predict"
    title = "Predict"
    help = (
        "Runs an ensemble over a raster of any size, tile by tile, and writes the map with its "
        "uncertainty. Every valid pixel is predicted."
    )
    example = (
        "A model has learnt canopy height from Sentinel-2 and a lidar strip. Give it the whole "
        "Sentinel-2 scene, and get the height everywhere, with its standard deviation."
    )
    extra_results = (
        ExtraResult("MEMBER_MEANS", RasterInput(many=True), "Members' means"),
        ExtraResult("MEMBER_VARIANCES", RasterInput(many=True), "Members' variances"),
    )

    quantiles: str | None = parameter(
        RasterDestination(),
        "Quantiles",
        "A band per quantile level, from the mixture of the members' distributions.",
    )
    exceedance: str | None = parameter(
        RasterDestination(), "Probability of exceedance", "A band per threshold, from 0 to 1."
    )
    applicability: str | None = parameter(
        RasterDestination(),
        "Applicability",
        "How unlike the training data each pixel's predictors are. Above 1, neither the map nor "
        "its error bar has been tested on such ground.",
    )
    member_folder: str | None = parameter(
        FolderDestination(),
        "Folder for the members' layers",
        "Also write each member's own mean and variance into this folder.",
        advanced=True,
    )

    def roles(self) -> list[str]:
        return list(self.layers())
