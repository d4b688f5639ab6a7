"""The layers that the tutorials begin with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qgis.core import QgsProject, QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtCore import QCoreApplication

from .text import RESOURCES, tr


def tutorials() -> dict[str, Sequence[str]]:
    """The files of each, from the bottom layer to the top one, by its menu entry."""
    return {
        tr("Add the biomass sample"): (
            "B12.tif",
            "B11.tif",
            "predictors.tif",
            "districts.geojson",
            "plots.geojson",
        ),
        tr("Add the rain sample"): (
            "other_product.tif",
            "satellite.tif",
            "radar_east.tif",
            "radar_west.tif",
        ),
        tr("Add the station sample"): ("past_forecasts.csv", "new_forecasts.csv"),
    }


def add_to_project(files: Sequence[str]) -> None:
    project: Any = QgsProject.instance()
    for path in (RESOURCES / "sample" / name for name in files):
        kind = QgsRasterLayer if path.suffix == ".tif" else QgsVectorLayer
        project.addMapLayer(kind(str(path), path.stem))
        QCoreApplication.processEvents()  # so that an empty project takes the first layer's CRS
