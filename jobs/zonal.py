"""The `zonal` job."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import parameter
from .kinds import Choice, Number, RasterInput, VectorDestination, VectorInput
from .labels import Labelled
from .limits import MAX_BANDS


@dataclass(frozen=True)
class Zonal(Labelled):
    id = "zonal"
    title = "Sum over polygons"
    help = (
        "Gives each polygon the mean and the total of a map, with standard deviations that allow "
        "for neighbouring pixels sharing their errors. TerraSigma's own variance layers say how "
        "far that sharing reaches. For any other, give reference labels or a range."
    )
    example = (
        "Give a biomass map in Mg/ha, its variance and a layer of districts, and get for each "
        "district a total such as 1.2 ± 0.1 million Mg."
    )
    advanced = ("LABELS", "POINTS", "FIELD")

    mean: str = parameter(RasterInput(), "Mean", "The map.", required=True)
    variance: str = parameter(RasterInput(), "Total variance", "Its total variance.", required=True)
    zones: str = parameter(VectorInput(), "Zones", "The polygons, in any CRS.", required=True)
    per: str | None = parameter(
        Choice(("hectare", "m2", "pixel")),
        "The map's values are per",
        "hectare, m2 or pixel. A total needs this, unless the map's units say it, as Mg/ha does.",
    )
    min_covered: float = parameter(
        Number(0, 1),
        "Least share with values",
        "A zone with a smaller share gets no total. The rest of a zone counts at the zone's mean.",
        default=0.99,
        advanced=True,
    )
    range: float | None = parameter(
        Number(1e-4, 1e8),
        "Range of the errors in metres",
        "The distance at which the errors' correlation has fallen to 37 %; in pixels if the map "
        "has no CRS. It replaces what the variance layer says.",
        advanced=True,
    )
    band: int = parameter(
        Number(1, MAX_BANDS, whole=True), "Band", "Which target to sum.", default=1, advanced=True
    )
    output: str = parameter(
        VectorDestination(),
        "Zones with totals",
        "The zones with mean, mean_sd, total, total_sd, area (m²), covered and note.",
        required=True,
    )

    def check(self) -> None:
        if self.labels or self.points:
            super().check()
            if self.range:
                raise Refusal("Give either RANGE or labels to fit it from, not both.")
