"""The parameters of `sample`, which says where to put plots."""

from __future__ import annotations

from dataclasses import dataclass

from .job import parameter
from .kinds import Choice, Number, RasterInput, VectorDestination
from .limits import MAX_BANDS, MAX_SAMPLE
from .masks import check_mask, mask_parameter, mask_values_parameter
from .nodata import TakesNodata
from .train import seed_parameter


def kind_parameter() -> str:
    """Declare the parameter KIND, which `sample` and `estimate` share."""
    kind: str = parameter(
        Choice(("auto", "classes", "numbers")),
        "Kind of map",
        "Say whether the map holds classes or numbers. With auto, it holds classes if it has a "
        "legend, or if it has no units and at most 50 different whole numbers.",
        default="auto",
        advanced=True,
    )
    return kind


def band_parameter() -> int:
    band: int = parameter(
        Number(1, MAX_BANDS, whole=True),
        "Band",
        "If the map has several bands, give the number of the one to use.",
        default=1,
        advanced=True,
    )
    return band


@dataclass(frozen=True)
class Sample(TakesNodata):
    id = "sample"
    title = "Draw a sample"
    help = (
        "This algorithm says where to put plots. To validate, it draws the stratified random sample "
        "that Estimate from a sample needs, with enough points in rare classes. To improve, it "
        "suggests places where the model is unsure, spread over the map."
    )
    example = (
        "Give a land cover map and ask for 300 points. Look at each on a sharper image, write its "
        "true class into the field reference, and give the layer to Estimate from a sample."
    )

    map: str = parameter(
        RasterInput(),
        "Map",
        "To validate, give any map of classes or numbers. To improve, give a layer of uncertainty: "
        "best the epistemic one, or else the applicability, standard deviation or confidence.",
        required=True,
    )
    count: int = parameter(
        Number(1, MAX_SAMPLE, whole=True),
        "Number of points",
        "This many points are drawn.",
        required=True,
    )
    purpose: str = parameter(
        Choice(("validate", "improve")),
        "Purpose",
        "Choose validate for points that test the map, or improve for points to train on. One "
        "sample cannot serve both.",
        default="validate",
    )
    mask: str | None = mask_parameter()
    mask_values: tuple[float, ...] | None = mask_values_parameter()
    min_distance: float | None = parameter(
        Number(0, 1e8),
        "Least distance in metres",
        "No two points lie nearer than this. If the map has no CRS, give it in pixels. To validate, "
        "keep it small, because it makes compact classes less likely to be drawn evenly.",
    )
    kind: str = kind_parameter()
    band: int = band_parameter()
    seed: int = seed_parameter("The same seed gives the same points.")
    output: str = parameter(
        VectorDestination(),
        "Sample",
        "These are the points, with their coordinates. Those to validate have an empty field, "
        "reference, for what you find, and carry their design in stratum and stratum_area.",
        required=True,
    )

    def check(self) -> None:
        check_mask(self.mask, self.mask_values)
