"""The `distill` job."""

from __future__ import annotations

from dataclasses import dataclass

from .job import ExtraResult, Job, parameter
from .kinds import FileDestination, FileInput, Number, RasterInput, Text
from .predict import BANDS, device_parameter


@dataclass(frozen=True)
class Distill(Job):
    id = "distill"
    title = "Distil an ensemble"
    help = (
        "Trains one small network to give an ensemble's mean, its aleatoric and epistemic variance "
        "and its quantiles, several times faster. It needs no labels, only scenes like those that "
        "will be predicted. The log says how far it deviates from the ensemble."
    )
    example = (
        "Five large UNets would take days for a whole country. Distil them on a few typical "
        "scenes, and predict the country with the result."
    )
    extra_results = (ExtraResult("TEXT", Text(), "The deviation from the ensemble"),)

    models: tuple[str, ...] = parameter(
        FileInput(many=True), "Models", "The ensemble, as for Predict.", required=True
    )
    inputs: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Predictors",
        "Scenes that show all the kinds of ground that will be predicted.",
        required=True,
    )
    minutes: float | None = parameter(
        Number(0.01, 100_000),
        "Time limit in minutes",
        "The longest that it may take. Without it, it stops when it stops improving.",
    )
    bands: tuple[int, ...] | None = parameter(
        BANDS,
        "Bands",
        "The numbers of the bands to feed the models, as for Predict.",
        advanced=True,
    )
    device: str = device_parameter()
    model: str = parameter(FileDestination(), "Model", "The distilled model.", required=True)
