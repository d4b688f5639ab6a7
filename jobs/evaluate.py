"""The `evaluate` job."""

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
    means: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Means",
        "The map: one raster per scene. They are pooled.",
        required=True,
    )
    variances: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Total variances",
        "One per scene, to score the error bars.",
        default=(),
    )


@dataclass(frozen=True)
class Evaluate(Labelled, _Maps):
    id = "evaluate"
    title = "Score a map"
    help = (
        "Scores a map and its error bars against labels that it was not trained on. The map may "
        "be anyone's, and other products can be scored beside it on the same pixels."
    )
    example = (
        "Give a satellite rain map, its probabilities, the radar as labels and another product as "
        "a baseline, and see which is better, and whether that could be chance."
    )
    extra_results = (ExtraResult("TEXT", Text(), "The scores as text"),)

    quantiles: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Quantiles",
        "One raster per scene. With 19 or more evenly spaced levels, the CRPS comes from them.",
        default=(),
    )
    exceedance: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Probabilities of exceedance",
        "One raster per scene, with a band per threshold.",
        default=(),
    )
    thresholds: tuple[float, ...] = parameter(
        Numbers(),
        "Thresholds",
        "The events to score: that value or more, and more than 0 for 0. Without it, those that "
        "the probabilities were made for.",
        default=(),
    )
    baselines: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Other products",
        "Maps of the same thing to compare with. With several scenes, give all of one product's "
        "rasters, then all of the next one's.",
        default=(),
    )
    quantile_levels: tuple[float, ...] = parameter(
        LEVELS,
        "Quantile levels",
        "The level of each band, for quantiles that TerraSigma did not make.",
        default=(),
        advanced=True,
    )
    scores: str | None = parameter(
        JSON, "Scores", "A JSON list, with one object per map and target."
    )
    report: str | None = parameter(
        HTML, "Report", "The scores with charts and maps.", suggested=True
    )

    def check(self) -> None:
        super().check()
        if len(self.thresholds) > MAX_SCORED:
            raise Refusal(f"At most {MAX_SCORED} THRESHOLDS can be scored at once.")
        for name in ("variances", "quantiles", "exceedance"):
            if len(getattr(self, name)) not in (0, len(self.means)):
                raise Refusal(
                    f"MEANS has {len(self.means)} layers but {name.upper()} has "
                    f"{len(getattr(self, name))}; give one for each scene."
                )
