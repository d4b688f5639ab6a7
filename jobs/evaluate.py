"""The parameters of `evaluate`, which scores a map against labels."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import ExtraResult, Job, parameter
from .kinds import HTML, FileDestination, Numbers, RasterInput, Text
from .labels import Labelled
from .limits import MAX_SCORED
from .predict import LEVELS

JSON = FileDestination(suffixes=(".json",), filter="JSON files (*.json)")


@dataclass(frozen=True)
class _Maps(Job):
    """The maps to score. They are in a base class so that the dialog lists them first."""

    means: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Means",
        "Give the map to score, as one raster for each scene. All scenes are scored together.",
        required=True,
    )
    variances: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Total variances",
        "To score the error bars, give one raster of the total variance for each scene.",
        default=(),
    )


@dataclass(frozen=True)
class Evaluate(Labelled, _Maps):
    id = "evaluate"
    title = "Score a map"
    help = (
        "This algorithm scores a map and its error bars against labels that it was not trained on. "
        "The map need not come from TerraSigma. Other products can be scored beside it, on the "
        "same pixels."
    )
    example = (
        "Give a satellite rain map and its probabilities, with radar as the labels and another "
        "product to compare with. You see which map is better, and whether the difference could be "
        "due to chance."
    )
    extra_results = (ExtraResult("TEXT", Text(), "The scores as text"),)

    quantiles: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Quantiles",
        "Give one raster of quantiles for each scene. If there are 19 or more evenly spaced "
        "levels, the continuous ranked probability score (CRPS) is computed from them.",
        default=(),
    )
    exceedance: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Probabilities of exceedance",
        "Give one raster of probabilities for each scene, with one band for each threshold.",
        default=(),
    )
    thresholds: tuple[float, ...] = parameter(
        Numbers(),
        "Thresholds",
        "Each threshold defines an event to score: the value is at least that threshold. For a "
        "threshold of 0, the event is a value above 0. If this is empty, the thresholds that the "
        "probabilities were made for are used.",
        default=(),
    )
    baselines: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Other products",
        "Give other maps of the same quantity to compare with. If there are several scenes, list "
        "all the rasters of one product, and then all the rasters of the next.",
        default=(),
    )
    quantile_levels: tuple[float, ...] = parameter(
        LEVELS,
        "Quantile levels",
        "If TerraSigma did not make the quantile rasters, give the level of each band.",
        default=(),
        advanced=True,
    )
    scores: str | None = parameter(
        JSON,
        "Scores",
        "The scores are saved as a JSON list, with one object for each map and target.",
    )
    report: str | None = parameter(
        HTML,
        "Report",
        "The report is a web page that shows the scores, with charts and maps.",
        suggested=True,
    )

    def check(self) -> None:
        super().check()
        if len(self.thresholds) > MAX_SCORED:
            raise Refusal(f"At most {MAX_SCORED} THRESHOLDS can be scored at once.")
        for name in ("variances", "quantiles", "exceedance"):
            count = len(getattr(self, name))
            if count not in (0, len(self.means)):
                raise Refusal(
                    f"MEANS has {len(self.means)} layers but {name.upper()} has {count}; "
                    "give one for each scene."
                )
