"""The parameters of `classpredict`, which maps classes with their probabilities."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .job import parameter, reworded
from .kinds import RasterDestination
from .predict import OneScene, PredictionOptions, applicability_parameter


def _layer(label: str, help: str, **options: Any) -> Any:
    return parameter(RasterDestination(), label, help, **options)


@dataclass(frozen=True)
class ClassPredict(PredictionOptions, OneScene):
    id = "classpredict"
    title = "Predict classes"
    help = (
        "This algorithm runs a classifier over a raster of any size, tile by tile, and writes the "
        "likeliest class of each pixel, with how sure that is."
    )
    example = (
        "A classifier has learnt land cover from a dozen polygons. Give it the whole scene, and get "
        "a class map with its legend, and a layer that shows where the map is doubtful."
    )

    models: tuple[str, ...] = reworded(
        PredictionOptions,
        "models",
        help="Give one or more ONNX models with the same classes. All their members together form "
        "one ensemble. Each was trained or imported in TerraSigma, or is a segmentor for Deepness.",
    )
    classes: str = _layer(
        "Classes",
        "This is the map itself. Each pixel holds the code of its likeliest class, and the file "
        "holds the classes' names and colours.",
        required=True,
    )
    probabilities: str | None = _layer(
        "Probabilities",
        "This raster has one band for each class, in the order of their codes. It holds the "
        "probability of that class, from 0 to 1.",
    )
    confidence: str | None = _layer(
        "Confidence",
        "This is the probability, from 0 to 1, that the mapped class is the right one.",
        suggested=True,
    )
    epistemic: str | None = _layer(
        "Epistemic uncertainty",
        "This is how far the members disagree, as their mutual information in bits. It is the "
        "uncertainty that more labels could reduce.",
    )
    applicability: str | None = applicability_parameter()
