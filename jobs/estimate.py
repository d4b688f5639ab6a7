"""The parameters of `estimate`, which gives areas, means and totals from a probability sample."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import ExtraResult, parameter, reworded
from .kinds import HTML, Choice, Fields, RasterInput, Text, VectorDestination, VectorInput
from .labels import Labelled, legend_parameter
from .masks import check_mask, level_parameter, mask_parameter, mask_values_parameter
from .nodata import TakesNodata
from .sample import band_parameter, kind_parameter


@dataclass(frozen=True)
class Estimate(TakesNodata):
    id = "estimate"
    title = "Estimate from a sample"
    help = (
        "This algorithm estimates the areas of classes, or the mean and the total of a quantity, "
        "from a random sample and any map. Its errors rest on the sample alone, so they hold even "
        "if the map is biased. The points must have been drawn at random, and must not have trained "
        "the map."
    )
    example = (
        "Give a map of forest change and 600 points that were checked on sharper images. You get "
        "an area of deforestation such as 21,200 ± 6,200 ha, and the accuracy of each class."
    )
    extra_results = (ExtraResult("TEXT", Text(), "The estimates as text"),)

    map: str = parameter(
        RasterInput(), "Map", "Give a map of classes or numbers, from any program.", required=True
    )
    points: str = reworded(
        Labelled,
        "points",
        label="Sample",
        help="Give the sample's points or plots, in any CRS. A CSV or XLSX table needs fields of "
        "coordinates, such as lon and lat, or x and y.",
        required=True,
    )
    field: str = parameter(
        Fields(of="POINTS"),
        "Reference field",
        "Choose the field with what was found at each point: a class's name or code, or a number.",
        required=True,
    )
    design: str | None = parameter(
        Choice(("simple", "stratified")),
        "Design",
        "Say how the points were drawn. If this is empty, a layer from Draw a sample gives its own "
        "design. Any other counts as stratified by STRATA or by the map's classes, which also suits "
        "a simple sample, and as simple for a map of numbers.",
    )
    strata: str | None = parameter(
        RasterInput(),
        "Strata",
        "If the points were drawn in other strata than the map's classes, give a raster of those.",
    )
    zones: str | None = parameter(
        VectorInput(), "Zones", "Give polygons to get an estimate for each of them too."
    )
    mask: str | None = mask_parameter()
    mask_values: tuple[float, ...] | None = mask_values_parameter()
    kind: str = kind_parameter()
    per: str | None = parameter(
        Choice(("hectare", "m2", "pixel")),
        "The map's values are per",
        "Say which area each number is for: hectare, m2 or pixel. A total needs this, unless the "
        "map's units already say it, as Mg/ha does.",
        advanced=True,
    )
    level: float = level_parameter()
    band: int = band_parameter()
    legend: str | None = legend_parameter()
    points_crs: str | None = reworded(Labelled, "points_crs")
    output: str = parameter(
        VectorDestination(),
        "Estimates",
        "For classes, this table has a row for each class, with class, name, share, area_ha, "
        "users_accuracy and producers_accuracy. For numbers, it has a row for each estimator "
        "(plots, map and assisted), with mean and total. Each number's standard error ends in _se.",
        required=True,
    )
    report: str | None = parameter(
        HTML,
        "Report",
        "The report is a web page with the estimates, and a paragraph of methods to paste.",
        suggested=True,
    )

    def check(self) -> None:
        check_mask(self.mask, self.mask_values)
        if self.strata and self.design == "simple":
            raise Refusal("A simple sample has no STRATA; leave those or DESIGN empty.")
