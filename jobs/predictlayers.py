"""The parameters of `predictlayers`, which runs one ensemble over many rasters."""

from __future__ import annotations

from dataclasses import dataclass

from .job import ExtraResult, Job, parameter
from .kinds import Choice, FolderDestination, RasterInput
from .predict import DistributionOptions
from .roles import CLASSES, CONFIDENCE, LOSS_PROBABILITY, MEAN, ROLES, VARIANCE

FOR_NUMBERS, FOR_CLASSES = (MEAN.name, VARIANCE.name), (CLASSES.name, CONFIDENCE.name)
"""The layers that are always written."""

LISTED_LAYERS = {
    MEAN.name: "MEANS",
    VARIANCE.name: "VARIANCES",
    CLASSES.name: "CLASS_MAPS",
    CONFIDENCE.name: "CONFIDENCES",
}
"""The result that lists the files of each of those layers."""


@dataclass(frozen=True)
class _Scenes(Job):
    """The scenes to predict. They are in a base class so that the dialog lists them first."""

    inputs: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Predictors",
        "Give one raster for each scene. Each must have the bands and the units that the model was "
        "trained on.",
        required=True,
    )


@dataclass(frozen=True)
class PredictLayers(DistributionOptions, _Scenes):
    id = "predictlayers"
    title = "Predict a list of layers"
    help = (
        "This algorithm predicts many scenes with one ensemble, which is loaded only once. Each "
        "result is named after its scene. If a scene cannot be predicted, the other scenes are "
        "still written. The run then ends with an error that names that scene."
    )
    example = (
        "Give twelve monthly scenes and a model, and get a folder with a mean and a variance layer "
        "for each month."
    )
    extra_results = (
        ExtraResult("MEANS", RasterInput(many=True), "Means"),
        ExtraResult("VARIANCES", RasterInput(many=True), "Total variances"),
        ExtraResult("CLASS_MAPS", RasterInput(many=True), "Class maps"),
        ExtraResult("CONFIDENCES", RasterInput(many=True), "Confidences"),
    )

    layers: tuple[str, ...] = parameter(
        Choice(
            tuple(
                name
                for name in ROLES
                if name not in (*FOR_NUMBERS, *FOR_CLASSES, LOSS_PROBABILITY.name)
            ),
            many=True,
        ),
        "Further layers",
        "Choose what to write besides the mean and the total variance: sd (the standard "
        "deviation), aleatoric, epistemic, quantiles, exceedance or applicability. A classifier "
        "gives the classes and their confidence, and besides them probabilities, epistemic or "
        "applicability.",
        default=(),
    )
    folder: str = parameter(
        FolderDestination(), "Folder", "The layers are written into this folder.", required=True
    )

    def roles(self) -> list[str]:
        return list(self.layers)
