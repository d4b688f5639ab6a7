"""The parameters for the labels, which the jobs that train or score share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .errors import Refusal
from .job import parameter, reworded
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


def legend_parameter() -> Any:
    """Declare the parameter LEGEND, which several jobs share."""
    return parameter(
        VectorInput(geometries=("table",)),
        "Table of classes",
        "Give a table with the fields code and name, and perhaps colour (such as #1e6b34), to name "
        "the classes. If this is empty, the names and colours come from the layer itself, or from "
        "its style in QGIS.",
        advanced=True,
    )


@dataclass(frozen=True)
class LabelledWithClasses(Labelled):
    """A job whose labels are classes."""

    labels: tuple[str, ...] = reworded(
        Labelled,
        "labels",
        help="Give the true classes as rasters of codes, at any resolution and in any CRS. A nodata "
        "pixel has no label. Each raster is paired with a scene by its location or, if that fails, "
        "by its file name.",
    )
    points: str | None = reworded(
        Labelled,
        "points",
        label="Label polygons or points",
        help="Instead of label rasters, you can give the true classes as polygons or points, in any "
        "CRS. A CSV or XLSX table needs fields of coordinates, such as lon and lat, or x and y.",
    )
    field: tuple[str, ...] = reworded(
        Labelled,
        "field",
        kind=Fields(of="POINTS", as_list=True),
        label="Class field",
        help="Choose the field that holds each feature's class, as a name or as a whole number.",
    )
    legend: str | None = legend_parameter()

    def check(self) -> None:
        super().check()
        if len(self.field) > 1:
            raise Refusal("FIELD names several fields; choose the one that holds the class.")
