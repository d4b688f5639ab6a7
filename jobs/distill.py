"""The parameters of `distill`, which trains one small network to imitate an ensemble."""

from __future__ import annotations

from dataclasses import dataclass

from .job import ExtraResult, parameter
from .kinds import FileDestination, FileInput, Number, RasterInput, Text
from .nodata import TakesNodata
from .predict import BANDS, device_parameter


@dataclass(frozen=True)
class Distill(TakesNodata):
    id = "distill"
    title = "Distil an ensemble"
    help = (
        "This algorithm trains one small network to imitate an ensemble. The network gives the "
        "ensemble's mean, aleatoric variance, epistemic variance and quantiles, several times "
        "faster. It needs no labels, only scenes like those that you will predict. The log says "
        "how much its results differ from the ensemble's."
    )
    example = (
        "Five large UNets would take days for a whole country. Distil them on a few typical "
        "scenes, and predict the country with the result."
    )
    extra_results = (ExtraResult("TEXT", Text(), "The deviation from the ensemble"),)

    models: tuple[str, ...] = parameter(
        FileInput(many=True),
        "Models",
        "Give the ONNX models that form the ensemble, as you would for Predict.",
        required=True,
    )
    inputs: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Predictors",
        "Give scenes that show all the kinds of ground that you will predict.",
        required=True,
    )
    minutes: float | None = parameter(
        Number(0.01, 100_000),
        "Time limit in minutes",
        "This is the longest time that distilling may take. If it is empty, training stops when "
        "the network stops improving.",
    )
    bands: tuple[int, ...] | None = parameter(
        BANDS,
        "Bands",
        "Give the numbers of the bands that the models read, as you would for Predict.",
        advanced=True,
    )
    device: str = device_parameter()
    model: str = parameter(
        FileDestination(), "Model", "The distilled model is saved to this ONNX file.", required=True
    )
