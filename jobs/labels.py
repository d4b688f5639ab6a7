"""The truth, as `train` and `evaluate` both take it."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import Job, parameter
from .kinds import Fields, Number, RasterInput, VectorInput


@dataclass(frozen=True)
class Labelled(Job):
    labels: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Label rasters",
        "The truth as rasters, at any resolution and in any CRS, with one band per target. Nodata "
        "means unlabelled. They are paired with scenes by location, else by their file names.",
        default=(),
    )
    points: str | None = parameter(
        VectorInput(geometries=("point", "polygon")),
        "Label points or plots",
        "Instead of label rasters: the truth as points or plot polygons, in any CRS.",
    )
    field: tuple[str, ...] = parameter(
        Fields(of="POINTS", many=True),
        "Label field",
        "The field of the points or plots that holds the truth; one per target.",
        default=(),
    )
    quality: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Quality rasters",
        "How good the label rasters are, pixel by pixel. They are paired like the labels.",
        default=(),
        advanced=True,
    )
    min_quality: float = parameter(
        Number(),
        "Least quality",
        "Labels whose quality is lower, or missing, are left out.",
        default=0.5,
        advanced=True,
    )

    def check(self) -> None:
        if bool(self.labels) == bool(self.points):
            raise Refusal("Give the truth either as LABELS (rasters) or as POINTS with a FIELD.")
        if self.points and not self.field:
            raise Refusal("POINTS needs FIELD; name the field that holds the truth.")
        if self.points and self.quality:
            raise Refusal("QUALITY is for label rasters; filter the POINTS layer instead.")
