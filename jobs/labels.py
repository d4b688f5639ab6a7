"""The parameters for the labels, which `train`, `evaluate` and `zonal` share."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import parameter
from .kinds import Fields, Number, RasterInput, Text, VectorInput
from .nodata import TakesNodata


@dataclass(frozen=True)
class Labelled(TakesNodata):
    """A job that takes labels, either as rasters or as points or plots."""

    labels: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Label rasters",
        "Give the true values as rasters, at any resolution and in any CRS, with one band for each "
        "target. A nodata pixel has no label. Each raster is paired with a scene by its location "
        "or, if that fails, by its file name.",
        default=(),
    )
    points: str | None = parameter(
        VectorInput(geometries=("point", "polygon", "table")),
        "Label points or plots",
        "Instead of label rasters, you can give the true values as points or as plot polygons, in "
        "any CRS. A CSV or XLSX table needs fields of coordinates, such as lon and lat, or x and y.",
    )
    field: tuple[str, ...] = parameter(
        Fields(of="POINTS", many=True),
        "Label field",
        "Choose the field of the points or plots that holds the true values. For several targets, "
        "choose one field for each.",
        default=(),
    )
    points_crs: str | None = parameter(
        Text(),
        "CRS of the points",
        "If the points do not state their CRS, as in a table with x and y, give it as a code such "
        "as EPSG:32633. If this is empty, the CRS of the rasters is used, or else degrees, provided "
        "that the points then fall on the rasters.",
        advanced=True,
    )
    quality: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Quality rasters",
        "These rasters say how good the label rasters are, pixel by pixel. They are paired with "
        "the scenes in the same way as the labels.",
        default=(),
        advanced=True,
    )
    min_quality: float = parameter(
        Number(),
        "Least quality",
        "A label is left out if its quality is lower than this, or is missing.",
        default=0.5,
        advanced=True,
    )

    def check(self) -> None:
        if bool(self.labels) == bool(self.points):
            raise Refusal(
                "Give the true values either as LABELS (rasters) or as POINTS with a FIELD."
            )
        if self.points and not self.field:
            raise Refusal("POINTS needs FIELD; name the field that holds the true values.")
        if self.points and self.quality:
            raise Refusal("QUALITY works only with label rasters; filter the POINTS layer instead.")
