"""The `predictlayers` job."""

from __future__ import annotations

from dataclasses import dataclass

from .job import ExtraResult, Job, parameter
from .kinds import Choice, FolderDestination, RasterInput
from .predict import PredictionOptions
from .roles import MEAN, ROLES, VARIANCE

_ALWAYS = MEAN.name, VARIANCE.name


@dataclass(frozen=True)
class _Scenes(Job):
    inputs: tuple[str, ...] = parameter(
        RasterInput(many=True),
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
    extra_results = (
        ExtraResult("MEANS", RasterInput(many=True), "Means"),
        ExtraResult("VARIANCES", RasterInput(many=True), "Total variances"),
    )

    layers: tuple[str, ...] = parameter(
        Choice(tuple(name for name in ROLES if name not in _ALWAYS), many=True),
        "Further layers",
        "What to write besides the mean and the total variance: sd, aleatoric, epistemic, "
        "quantiles, exceedance or applicability.",
        default=(),
    )
    folder: str = parameter(
        FolderDestination(), "Folder", "Where the layers are written.", required=True
    )

    def roles(self) -> list[str]:
        return [*_ALWAYS, *self.layers]
