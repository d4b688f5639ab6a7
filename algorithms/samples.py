"""The layers that the tutorials begin with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from osgeo import gdal
from qgis.core import (
    Qgis,
    QgsFillSymbol,
    QgsMarkerSymbol,
    QgsProject,
    QgsRasterLayer,
    QgsSingleSymbolRenderer,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QCoreApplication

from .raster_styles import raster_style
from .text import RESOURCES, tr


def tutorials() -> dict[str, Sequence[str]]:
    """Return the files of each tutorial by its menu entry, from the bottom layer to the top."""
    return {
        tr("Add the biomass sample"): (
            "B12.tif",
            "B11.tif",
            "predictors.tif",
            "districts.geojson",
            "plots.geojson",
        ),
        tr("Add the land cover sample"): ("predictors.tif", "land_cover.geojson"),
        tr("Add the change sample"): (
            "predictors.tif",
            "predictors_later.tif",
            "districts.geojson",
            "plots.geojson",
            "remeasured.geojson",
        ),
        tr("Add the sample of a year of scenes"): (
            *(f"year/ndvi_2025-{month:02}-15.tif" for month in range(1, 13)),
            "land_cover.geojson",
        ),
        tr("Add the rain sample"): (
            "other_product.tif",
            "satellite.tif",
            "radar_east.tif",
            "radar_west.tif",
        ),
        tr("Add the station sample"): ("past_forecasts.csv", "new_forecasts.csv"),
    }


def _style_raster(layer: Any) -> None:
    raster_style(gdal.Open(layer.source()))(layer)


def _style_vector(layer: Any) -> None:
    """Draw polygons as outlines and points as small dots, so that the image shows through."""
    if layer.geometryType() == Qgis.GeometryType.Polygon:
        outline = {"style": "no", "outline_color": "orangered", "outline_width": "0.6"}
        layer.setRenderer(QgsSingleSymbolRenderer(QgsFillSymbol.createSimple(outline)))
    elif layer.geometryType() == Qgis.GeometryType.Point:
        dot = {"color": "yellow", "size": "1.2"}
        layer.setRenderer(QgsSingleSymbolRenderer(QgsMarkerSymbol.createSimple(dot)))


def add_to_project(files: Sequence[str]) -> None:
    """Add these sample files to the project as styled layers."""
    project: Any = QgsProject.instance()
    for path in (RESOURCES / "sample" / name for name in files):
        if path.suffix == ".tif":
            _style_raster(project.addMapLayer(QgsRasterLayer(str(path), path.stem)))
        else:
            _style_vector(project.addMapLayer(QgsVectorLayer(str(path), path.stem)))
        QCoreApplication.processEvents()  # This lets an empty project take the first layer's CRS.
