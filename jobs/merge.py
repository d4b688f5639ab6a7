"""The parameters of `merge`, which combines the layers of an ensemble's members."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import parameter
from .kinds import RasterInput
from .layers import EnsembleLayers
from .limits import MAX_MEMBERS


@dataclass(frozen=True)
class Merge(EnsembleLayers):
    id = "merge"
    title = "Merge members"
    help = (
        "This algorithm merges the mean and variance layers of an ensemble's members into the "
        "ensemble's mean and total variance. The total variance is the average of the members' "
        "variances plus the variance of their means. A pixel is nodata if it is nodata for any "
        "member."
    )
    example = (
        "Five models have each predicted biomass for one scene. Give their five mean layers and "
        "their five variance layers, and get one biomass map with its total variance."
    )

    means: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Members' means",
        "Give one mean layer for each member. All layers must be on the same grid.",
        required=True,
    )
    variances: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Members' variances",
        "Give one variance layer for each member, and not its standard deviation. Without these "
        "layers, only the mean and the epistemic variance can be made.",
        default=(),
    )

    def check(self) -> None:
        if len(self.means) > MAX_MEMBERS:
            raise Refusal(f"MEANS has {len(self.means)} layers; the limit is {MAX_MEMBERS}.")
        if self.variances and len(self.variances) != len(self.means):
            raise Refusal(
                f"MEANS has {len(self.means)} layers but VARIANCES has {len(self.variances)}; "
                "give one variance layer for each mean layer."
            )
