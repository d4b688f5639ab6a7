"""The parameters of `zonal`, which sums a map and its uncertainty over polygons."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import parameter
from .kinds import HTML, Choice, Fields, Number, RasterInput, VectorDestination, VectorInput
from .labels import Labelled
from .limits import MAX_BANDS
from .masks import check_mask, level_parameter, mask_parameter, mask_values_parameter


@dataclass(frozen=True)
class Zonal(Labelled):
    id = "zonal"
    title = "Sum over polygons"
    help = (
        "This algorithm gives each polygon the mean and the total of a map, each with a standard "
        "deviation. It takes into account that the errors of nearby pixels are correlated. "
        "TerraSigma's own variance layers say how far that correlation reaches. For any other "
        "variance layer, give reference labels or the range of the errors."
    )
    example = (
        "Give a biomass map in Mg/ha, its variance and a layer of districts. For each district, "
        "you get a total such as 1.2 ± 0.1 million Mg."
    )
    advanced = ("LABELS", "POINTS", "FIELD")

    mean: str = parameter(
        RasterInput(),
        "Mean",
        "Give the map to sum. A layer of probabilities gives the area of its event or its class.",
        required=True,
    )
    variance: str | None = parameter(
        RasterInput(),
        "Total variance",
        "Give the total variance of the map. Probabilities need none.",
    )
    zones: str = parameter(
        VectorInput(), "Zones", "Give the polygons to sum over, in any CRS.", required=True
    )
    group_field: str | None = parameter(
        Fields(of="ZONES"),
        "Group by",
        "Choose a field of the zones, such as their province. The summary then has a row for each "
        "of its values.",
    )
    mask: str | None = mask_parameter()
    mask_values: tuple[float, ...] | None = mask_values_parameter()
    mask_polygons: str | None = parameter(
        VectorInput(),
        "Mask polygons",
        "Only the ground inside these polygons is summed.",
        advanced=True,
    )
    applicability: str | None = parameter(
        RasterInput(),
        "Applicability",
        "Give the map's applicability layer, to get each zone's share of ground on which the model "
        "has not been tested.",
    )
    level: float = level_parameter()
    per: str | None = parameter(
        Choice(("hectare", "m2", "pixel", "probability")),
        "The map's values are per",
        "Say which area each value of the map is for: hectare, m2 or pixel. A total needs this, "
        "unless the map's units already say it, as Mg/ha does. Choose probability for "
        "another program's layer of probabilities.",
        advanced=True,
    )
    min_covered: float = parameter(
        Number(0, 1),
        "Least share with values",
        "A zone gets no total if less than this share of it has values. In a total, any part of "
        "the zone without values is counted as if it had the zone's mean.",
        default=0.99,
        advanced=True,
    )
    range: float | None = parameter(
        Number(1e-4, 1e8),
        "Range of the errors in metres",
        "This is the distance at which the correlation of the errors has fallen to 37 %. If the "
        "map has no CRS, give it in pixels. It replaces the correlation that is stored in the "
        "variance layer.",
        advanced=True,
    )
    band: int = parameter(
        Number(1, MAX_BANDS, whole=True),
        "Band",
        "If the map has several targets, thresholds or classes, give the number of the band to sum.",
        default=1,
        advanced=True,
    )
    output: str = parameter(
        VectorDestination(),
        "Zones with totals",
        "This layer has the zones, with the added fields mean, mean_sd, total, total_sd, area (in "
        "m²), covered and note. After them come the intervals' ends, such as total_low and "
        "total_high, then area_ha and the units, and with APPLICABILITY the share outside it.",
        required=True,
    )
    summary: str | None = parameter(
        VectorDestination(),
        "Summary",
        "This table has a row for each group, and last a row for all zones together. Their errors "
        "cannot be had by adding those of the zones.",
    )
    report: str | None = parameter(
        HTML,
        "Report",
        "The report is a web page with the totals, a map, and a paragraph of methods to paste.",
        suggested=True,
    )

    def check(self) -> None:
        check_mask(self.mask, self.mask_values)
        if self.labels or self.points:
            super().check()
            if self.range:
                raise Refusal("Give either RANGE or labels to estimate it from, but not both.")
