"""The parameters of `predict`, which runs an ensemble over one raster."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .errors import Refusal
from .job import ExtraResult, Job, parameter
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
    """Declare the parameter DEVICE, which several jobs share."""
    return parameter(
        Choice(("auto", "cpu", "cuda")),
        "Device",
        "Choose where to compute: cpu, or cuda for an NVIDIA GPU. With auto, an NVIDIA GPU is "
        "used if one works.",
        default="auto",
        advanced=True,
    )


def applicability_parameter() -> Any:
    """Declare the output APPLICABILITY, which numbers and classes share."""
    return parameter(
        RasterDestination(),
        "Applicability",
        "This raster shows how different each pixel's predictors are from the training data. Where "
        "it is above 1, neither the map nor its error bar has been tested on such ground.",
    )


@dataclass(frozen=True)
class PredictionOptions(WritesRasters):
    """The parameters of every job that runs an ensemble over rasters."""

    models: tuple[str, ...] = parameter(
        FileInput(many=True),
        "Models",
        "Give one or more ONNX models. All their members together form one ensemble. Each file is "
        "a TerraSigma model, or any ONNX model that has a single output or has outputs named mean "
        "and variance.",
        required=True,
    )
    extent: Box | None = parameter(
        Extent(),
        "Extent",
        "Predict only this rectangle, written as xmin,xmax,ymin,ymax [CRS]. Its pixels get the "
        "same values as when the whole raster is predicted.",
    )
    mask: str | None = parameter(
        VectorInput(),
        "Mask polygons",
        "Predict only the pixels whose centre is in these polygons. The outputs cover the "
        "polygons' extent.",
    )
    bands: tuple[int, ...] | None = parameter(
        BANDS,
        "Bands",
        "Give the numbers of the bands that the model reads, in the model's order, such as 3,2,1. "
        "The first band is 1. If this is empty, the bands are matched by name if both the raster "
        "and the model have band names, and otherwise by order.",
        advanced=True,
    )
    tile_size: int | None = parameter(
        Number(1, MAX_TILE, whole=True),
        "Tile size",
        "This is the side of a tile, in pixels. If it is empty, a size that suits the model is "
        "chosen.",
        advanced=True,
    )
    overlap: int | None = parameter(
        Number(0, MAX_TILE, whole=True),
        "Overlap",
        "Neighbouring tiles share this many pixels. If it is empty, the model's own setting is "
        "used, or 64 if the model has none.",
        advanced=True,
    )
    blend: str = parameter(
        Choice(("feather", "average")),
        "Blend",
        "Choose how overlapping tiles are joined. With feather, one tile fades into the next and "
        "leaves no seam. With average, their plain average is used.",
        default="feather",
        advanced=True,
    )
    precision: str = parameter(
        Choice(("auto", "float32", "float16", "bfloat16", "int8")),
        "Precision",
        "Choose the type of number that the network computes with: float32, float16, bfloat16 or "
        "int8. With auto, they are tried on samples of this input, and the fastest one whose error "
        "stays within 5 % of the predicted standard deviation is used.",
        default="auto",
        advanced=True,
    )
    device: str = device_parameter()
    scheduler: str | None = parameter(
        Text(),
        "Dask scheduler",
        "To predict on a Dask cluster, give the address of its scheduler, such as "
        "tcp://127.0.0.1:8786. Its workers must be able to open the predictors and the models by "
        "the same paths as this computer.",
        advanced=True,
    )
    allow_out_of_range: bool = parameter(
        Flag(),
        "Allow values far outside the training range",
        "Predict even if the values of the predictors seem to be in other units than the model was "
        "trained on.",
        default=False,
        advanced=True,
    )

    def check(self) -> None:
        if self.tile_size is not None and self.overlap is not None:
            check_overlap(self.overlap, self.tile_size)


@dataclass(frozen=True)
class DistributionOptions(PredictionOptions):
    """The parameters that `predict` and `predictlayers` add, for models of numbers."""

    quantile_levels: tuple[float, ...] = parameter(
        LEVELS,
        "Quantile levels",
        "Give the levels of the quantiles as fractions. For example, 0.05 and 0.95 are the ends of "
        "the 90 % interval.",
        default=(0.05, 0.5, 0.95),
        advanced=True,
    )
    thresholds: tuple[float, ...] = parameter(
        Numbers(),
        "Thresholds",
        "Give values in the map's units. For each one, the probability of that value or more is "
        "mapped. A threshold of 0 gives the probability of more than 0.",
        default=(),
    )

    def check(self) -> None:
        super().check()
        if len(self.quantile_levels) + len(self.thresholds) > MAX_LEVELS:
            raise Refusal(
                f"At most {MAX_LEVELS} quantile levels and thresholds can be mapped at once."
            )
        if "exceedance" in self.roles() and not self.thresholds:
            raise Refusal(
                "EXCEEDANCE needs THRESHOLDS; give the values whose probability should be mapped."
            )

    def roles(self) -> list[str]:
        """Return the role names of the output layers that were asked for."""
        raise NotImplementedError


@dataclass(frozen=True)
class OneScene(Job):
    """The scene to predict. It is in a base class so that the dialog lists it before the models."""

    input: str = parameter(
        RasterInput(),
        "Predictors",
        "Give the raster to predict from. It must have the bands and the units that the model was "
        "trained on.",
        required=True,
    )


@dataclass(frozen=True)
class Predict(DistributionOptions, EnsembleLayers, OneScene):
    id = "predict"
    title = "Predict"
    help = (
        "This algorithm runs an ensemble over a raster of any size, tile by tile, and writes the "
        "map with its uncertainty. Every valid pixel is predicted."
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
        "This raster has one band for each quantile level. The quantiles come from the mixture of "
        "the members' distributions.",
    )
    exceedance: str | None = parameter(
        RasterDestination(),
        "Probability of exceedance",
        "This raster has one band for each threshold. It holds the probability, from 0 to 1, of "
        "that value or more.",
    )
    applicability: str | None = applicability_parameter()
    member_folder: str | None = parameter(
        FolderDestination(),
        "Folder for the members' layers",
        "Also write each member's own mean and variance into this folder.",
        advanced=True,
    )

    def roles(self) -> list[str]:
        return list(self.layer_paths())
