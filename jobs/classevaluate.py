"""The parameters of `classevaluate`, which scores a class map against labels."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .evaluate import JSON
from .job import ExtraResult, Job, parameter
from .kinds import HTML, RasterInput, Text
from .labels import LabelledWithClasses


@dataclass(frozen=True)
class _Maps(Job):
    """The maps to score. They are in a base class so that the dialog lists them first."""

    classes: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Class maps",
        "Give the map to score, as one raster for each scene. All scenes are scored together.",
        required=True,
    )
    probabilities: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Probabilities",
        "To score the probabilities too, give one raster of them for each scene, with a band for "
        "each class in the order of the codes.",
        default=(),
    )


@dataclass(frozen=True)
class ClassEvaluate(LabelledWithClasses, _Maps):
    id = "classevaluate"
    title = "Score a class map"
    help = (
        "This algorithm scores a class map and its probabilities against labels that it was not "
        "trained on. The map need not come from TerraSigma. Other maps can be scored beside it, on "
        "the same pixels."
    )
    example = (
        "Give a land cover map and polygons that you kept back. You get the confusion matrix, the "
        "accuracy of each class, and whether the probabilities can be trusted."
    )
    extra_results = (ExtraResult("TEXT", Text(), "The scores as text"),)

    baselines: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Other maps",
        "Give other class maps to compare with. Their classes are matched by name if they have the "
        "map's names, and otherwise by code. If there are several scenes, list all the rasters of "
        "one product, and then all the rasters of the next.",
        default=(),
    )
    scores: str | None = parameter(
        JSON, "Scores", "The scores are saved as a JSON list, with one object for each map."
    )
    report: str | None = parameter(
        HTML,
        "Report",
        "The report is a web page that shows the scores, with the confusion matrix.",
        suggested=True,
    )

    def check(self) -> None:
        super().check()
        if len(self.probabilities) not in (0, len(self.classes)):
            raise Refusal(
                f"CLASSES has {len(self.classes)} layers but PROBABILITIES has "
                f"{len(self.probabilities)}; give one for each scene."
            )
