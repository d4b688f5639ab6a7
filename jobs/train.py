"""The `train` job."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import ExtraResult, parameter
from .kinds import (
    HTML,
    Choice,
    FileDestination,
    FileInput,
    FolderDestination,
    Names,
    Number,
    RasterInput,
)
from .labels import Labelled
from .limits import MAX_MEMBERS
from .predict import BANDS, device_parameter

DISTRIBUTIONS = Choice(("auto", "normal", "quantile"))


@dataclass(frozen=True)
class Train(Labelled):
    id = "train"
    title = "Train an ensemble"
    help = (
        "Trains an ensemble of UNets to predict the labels from the predictors, and saves it as "
        "one ONNX file. Each member holds out other blocks of ground, which decide when it stops "
        "and how wide its error bars are."
    )
    example = (
        "Give a Sentinel-2 scene as the predictors and a lidar canopy height raster that covers "
        "part of it as the labels. Predict can then map the height over the whole scene."
    )
    extra_results = (ExtraResult("MEMBER_MODELS", FileInput(many=True), "Members' models"),)

    inputs: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Predictors",
        "One raster per scene, each with all the bands to learn from.",
        required=True,
    )
    units: tuple[str, ...] | None = parameter(
        Names(),
        "Units",
        "The labels' units, such as Mg/ha; for several targets, one each with commas between. "
        "Without it, the units stored in the label raster.",
    )
    members: int = parameter(
        Number(1, MAX_MEMBERS, whole=True),
        "Members",
        "How many networks to train. More give a better map and a steadier epistemic variance.",
        default=5,
    )
    minutes: float | None = parameter(
        Number(0.01, 100_000),
        "Time limit in minutes",
        "The longest that the whole of training may take. Without it, training stops when "
        "validation stops improving.",
    )
    resolution: float | None = parameter(
        Number(1e-4, 1e6),
        "Resolution in metres",
        "The pixel size to train and predict at, such as 0.5 for a 3 cm orthophoto. Without it, "
        "that of the first scene.",
        advanced=True,
    )
    architecture: str = parameter(
        Choice(("lean", "biomass", "residual")),
        "Architecture",
        "The network: lean, which suits a laptop; biomass, the UNet of Reangsang et al.; or "
        "residual, the UNet of the SatRain benchmark. The last two want a GPU.",
        default="lean",
        advanced=True,
    )
    distribution: str = parameter(
        DISTRIBUTIONS,
        "Distribution",
        "The shape of a pixel's uncertainty: normal; quantile, which can be skewed, bounded, and "
        "have a mass at zero; or auto, which picks from the labels and validation.",
        default="auto",
        advanced=True,
    )
    loss: str = parameter(
        Choice(("crps", "likelihood", "mse")),
        "Loss",
        "What training minimises: crps, likelihood, or mse. mse is for comparison with published "
        "work, and gives each member one variance for all pixels.",
        default="crps",
        advanced=True,
    )
    bands: tuple[int, ...] | None = parameter(
        BANDS,
        "Bands",
        "The numbers of the bands to learn from, from 1, in every scene. Without it, all but an "
        "alpha band.",
        advanced=True,
    )
    seed: int = parameter(
        Number(0, 2**31 - 1, whole=True),
        "Seed",
        "Starts the random numbers. On one CPU, without a time limit, the same seed gives the "
        "same model.",
        default=0,
        advanced=True,
    )
    device: str = device_parameter()
    model: str = parameter(
        FileDestination(), "Model", "The whole ensemble, as one ONNX file.", required=True
    )
    report: str | None = parameter(
        HTML,
        "Report",
        "A page that shows how good the model is on held-out ground.",
        suggested=True,
    )
    member_folder: str | None = parameter(
        FolderDestination(),
        "Folder for the members' models",
        "Also save each member as an ONNX file of its own in this folder.",
        advanced=True,
    )

    def check(self) -> None:
        super().check()
        if self.loss == "mse" and self.distribution == "quantile":
            raise Refusal("LOSS mse learns only a mean, not quantiles; use crps or likelihood.")
