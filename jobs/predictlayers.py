"""The `predictlayers` job."""

from __future__ import annotations

from dataclasses import dataclass

from .job import Job, Product, parameter
from .kinds import Choice, FolderDestination, Raster
from .layers import ALL_ROLES
from .predict import PredictionOptions


@dataclass(frozen=True)
class _Scenes(Job):
    inputs: tuple[str, ...] = parameter(
        Raster(many=True),
        "Predictors",
        "One raster per scene, each with the bands and units that the model was trained on.",
        required=True,
    )


@dataclass(frozen=True)
class PredictLayers(PredictionOptions, _Scenes):
    id = "predictlayers"
    title = "Predict a list of layers"
    help = (
        "Predicts many scenes with one ensemble, which is loaded once. Each result is named after "
        "its scene. A scene that cannot be predicted is named, and fails the run only after the "
        "others have been written."
    )
    example = (
        "Give twelve monthly scenes and a model, and get a folder with a mean and a variance layer "
        "for each month."
    )
    products = (
        Product("MEANS", Raster(many=True), "Means"),
        Product("VARIANCES", Raster(many=True), "Total variances"),
    )

    layers: tuple[str, ...] = parameter(
        Choice(ALL_ROLES[2:], many=True),
        "Further layers",
        "What to write besides the mean and the total variance: sd, aleatoric, epistemic, "
        "quantiles, exceedance or applicability.",
        default=(),
    )
    folder: str = parameter(
        FolderDestination(), "Folder", "Where the layers are written.", required=True
    )

    def roles(self) -> list[str]:
        return ["mean", "variance", *self.layers]
