"""The parameters of `train`, which trains an ensemble of UNets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .bounds import bound_parameter, check_bounds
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
    Numbers,
    RasterInput,
    Text,
)
from .labels import Labelled
from .limits import MAX_MEMBERS
from .predict import BANDS, device_parameter

DISTRIBUTIONS = Choice(("auto", "normal", "quantile"))


def seed_parameter(effect: str) -> Any:
    """Declare the parameter SEED. `effect` is a sentence on what the same seed gives."""
    return parameter(
        Number(0, 2**31 - 1, whole=True),
        "Seed",
        f"The seed is the starting point of the random numbers. {effect}",
        default=0,
        advanced=True,
    )


@dataclass(frozen=True)
class TrainingOptions(Labelled):
    """The parameters that `train` and `classtrain` share."""

    extra_results = (ExtraResult("MEMBER_MODELS", FileInput(many=True), "Members' models"),)

    inputs: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Predictors",
        "Give one raster for each scene. Each must have all the bands to learn from.",
        required=True,
    )
    members: int = parameter(
        Number(1, MAX_MEMBERS, whole=True),
        "Members",
        "This is the number of networks to train. More members give a better map and a more stable "
        "epistemic variance.",
        default=5,
    )
    minutes: float | None = parameter(
        Number(0.01, 100_000),
        "Time limit in minutes",
        "This is the longest time that the whole training may take. If it is empty, training stops "
        "when the error on held-out labels stops falling.",
    )
    start_model: str | None = parameter(
        FileInput(),
        "Model to start from",
        "Give a model of another region or year, to go on from it with labels that it has never seen. "
        "It is compared with its update and with a fresh model, and the best is kept. Its bands and "
        "its pixel size are used.",
        advanced=True,
    )
    resolution: float | None = parameter(
        Number(1e-4, 1e6),
        "Resolution in metres",
        "Give the pixel size to train and predict at, such as 0.5 for a 3 cm orthophoto. If this "
        "is empty, the pixel size of the first scene is used. The map then has the size of the "
        "labels, if they are at least twice as wide as a pixel.",
        advanced=True,
    )
    bands: tuple[int, ...] | None = parameter(
        BANDS,
        "Bands",
        "Give the numbers of the bands to learn from, which are the same in every scene. The first "
        "band is 1. If this is empty, all bands are used except an alpha band.",
        advanced=True,
    )
    categorical: tuple[int, ...] | None = parameter(
        BANDS,
        "Bands of categories",
        "Give the numbers of the bands that hold categories, such as geology, and not a quantity. "
        "A band that has a colour table or class names, or that Stack bands has marked, counts as "
        "one anyway.",
        advanced=True,
    )
    pretrained: str = parameter(
        Text(),
        "Pretrained weights",
        "The architecture resnet18 starts from these weights, and only then are they downloaded. "
        "Give the name of a ResNet-18 on Hugging Face, or a folder with its file model.safetensors.",
        default="timm/resnet18.a1_in1k",
        advanced=True,
    )
    seed: int = seed_parameter(
        "On the same CPU, and without a time limit, the same seed gives the same model."
    )
    device: str = device_parameter()
    model: str = parameter(
        FileDestination(), "Model", "The whole ensemble is saved to this ONNX file.", required=True
    )
    report: str | None = parameter(
        HTML,
        "Report",
        "The report is a web page that shows how good the model is on held-out ground.",
        suggested=True,
    )
    member_folder: str | None = parameter(
        FolderDestination(),
        "Folder for the members' models",
        "Also save each member as an ONNX file of its own in this folder.",
        advanced=True,
    )


@dataclass(frozen=True)
class Train(TrainingOptions):
    id = "train"
    title = "Train an ensemble"
    help = (
        "This algorithm trains an ensemble of UNets to predict the labels from the predictors, and "
        "saves it as one ONNX file. Each member holds out different blocks of ground. Its errors "
        "on those blocks decide when it stops training and how wide its error bars are."
    )
    example = (
        "Give a Sentinel-2 scene as the predictors and a lidar canopy height raster that covers "
        "part of it as the labels. Predict can then map the height over the whole scene."
    )

    units: tuple[str, ...] | None = parameter(
        Names(),
        "Units",
        "Give the units of the labels, such as Mg/ha. For several targets, give the units of each, "
        "separated by commas. If this is empty, the units stored in the label raster are used.",
    )
    architecture: str = parameter(
        Choice(("auto", "near", "lean", "wide", "biomass", "residual", "resnet18")),
        "Architecture",
        "Choose the network. The near network sees two pixels in each direction, and the lean one "
        "about thirty. Both suit a laptop. With auto, near is used, and lean joins or replaces it "
        "where it is clearly better on held-out labels. The wide network is a larger lean one, "
        "and auto tries it instead on a GPU. The biomass network is the UNet of "
        "Reangsang et al., and residual is the UNet of the SatRain benchmark. These three are best "
        "trained on a GPU. For aerial photographs, resnet18 starts from pretrained weights.",
        default="auto",
        advanced=True,
    )
    distribution: str = parameter(
        DISTRIBUTIONS,
        "Distribution",
        "Choose the shape of each pixel's uncertainty: normal or quantile. The quantile "
        "distribution can be skewed, can have bounds, and can give a probability to a value of "
        "exactly zero. With auto, the choice is made from the labels and the validation.",
        default="auto",
        advanced=True,
    )
    lower_bound: tuple[float, ...] | None = bound_parameter(
        Numbers(), "Lower", "lowest value that is possible, for all targets or for each"
    )
    upper_bound: tuple[float, ...] | None = bound_parameter(
        Numbers(), "Upper", "highest value that is possible, for all targets or for each"
    )
    loss: str = parameter(
        Choice(("crps", "likelihood", "mse")),
        "Loss",
        "Choose what training minimises: crps (the continuous ranked probability score), "
        "likelihood (the negative log-likelihood) or mse (the mean squared error). Use mse to "
        "compare with published work. It gives each member a single variance for all pixels.",
        default="crps",
        advanced=True,
    )

    def check(self) -> None:
        super().check()
        is_normal = self.distribution == "normal" or self.loss == "mse"
        check_bounds(self.lower_bound, self.upper_bound, is_normal)
        if self.loss == "mse" and self.distribution == "quantile":
            raise Refusal("LOSS mse learns only a mean, not quantiles; use crps or likelihood.")
