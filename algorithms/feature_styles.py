"""Zones coloured by their totals, stations by their means, and forecasts on the time slider."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Any

from osgeo import gdal
from qgis import core
from qgis.core import Qgis, QgsExpression

from ..jobs.kinds import split_layer
from ..jobs.tags import TOTAL_UNITS_TAG, UNITS_TAG
from .raster_styles import VALUES, Style, ramp

_SAMPLE = 5000
_MOST_LABELLED = 200
"""More zones than this get no labels, which would cover the map."""


def _added(layer: Any, name: str) -> str | None:
    """The field that a job added under this name: the last, if the name was already taken."""
    names = [field for field in layer.fields().names() if re.fullmatch(rf"{name}(_\d+)?", field)]
    return names[-1] if names else None


def _numbers(rows: list[Any], field: int | str | None) -> list[float]:
    return [row[field] for row in rows if field is not None and isinstance(row[field], float)]


def _round_in_table(layer: Any, index: int, values: list[float]) -> None:
    """The attribute table shows four digits of the largest value. The file keeps them all."""
    if values:
        places = max(0, 3 - math.floor(math.log10(max(map(abs, values)) or 1)))
        options = {"Precision": places, "AllowNull": True, "Style": "SpinBox"}
        layer.setEditorWidgetSetup(index, core.QgsEditorWidgetSetup("Range", options))


def _head_column(layer: Any, field: str, heading: str) -> None:
    """Give a column of the attribute table a heading, and room for it."""
    index, table = layer.fields().indexOf(field), layer.attributeTableConfig()
    layer.setFieldAlias(index, heading)
    table.setColumnWidth(index, max(100, 9 * len(heading)))
    layer.setAttributeTableConfig(table)


def _put_on_time_slider(layer: Any, field: str) -> None:
    temporal = layer.temporalProperties()
    temporal.setMode(Qgis.VectorTemporalMode.FeatureDateTimeInstantFromField)
    temporal.setStartField(field)
    temporal.setIsActive(True)


def _colour(layer: Any, field: str, values: list[float], units: str) -> None:
    """Colour the features in five classes of equal counts. The outer classes have no limit."""
    method = core.QgsClassificationQuantile()
    method.setLabelPrecision(max(0, 2 - math.floor(math.log10(max(values) - min(values) or 1))))
    classes = method.classes(values, min(5, len(set(values))))
    renderer = core.QgsGraduatedSymbolRenderer(field)
    for number, each in enumerate(classes):
        low = each.lowerBound() if number else -1e300
        high = each.upperBound() if number + 1 < len(classes) else 1e300
        symbol = core.QgsSymbol.defaultSymbol(layer.geometryType())
        if isinstance(symbol, core.QgsMarkerSymbol):
            symbol.setSize(4)
        label = f"{each.label()} {units}".strip()
        renderer.addClassRange(core.QgsRendererRange(low, high, symbol, label))
    renderer.updateColorRamp(ramp(VALUES))
    layer.setRenderer(renderer)


def _label(layer: Any, field: str, sd_field: str, sds: list[float], units: str) -> None:
    """Write "12,300 ± 800 Mg" on each zone, rounded so that a typical error keeps two digits."""
    places = 1 - math.floor(math.log10(sorted(sds)[len(sds) // 2] or 1))
    value, sd = (
        f"format_number(round({QgsExpression.quotedColumnRef(name)}, {places}), {max(0, places)})"
        for name in (field, sd_field)
    )
    settings, text = core.QgsPalLayerSettings(), core.QgsTextFormat()
    ending = QgsExpression.quotedString(f" {units}".rstrip())
    settings.fieldName, settings.isExpression = f"{value} || ' ± ' || {sd} || {ending}", True
    settings.placement = Qgis.LabelPlacement.Horizontal
    text.buffer().setEnabled(True)
    settings.setFormat(text)
    layer.setLabeling(core.QgsVectorLayerSimpleLabeling(settings))
    layer.setLabelsEnabled(True)


def _style(layer: Any, units: dict[str, str]) -> None:
    """`units` holds those of `mean` and of `total`. They may be empty."""
    if time := _added(layer, "date_time"):
        _put_on_time_slider(layer, time)
    if not (mean := _added(layer, "mean")):
        return
    # Reading every row of a large table would freeze the window.
    step = 1 + layer.featureCount() // _SAMPLE
    request = core.QgsFeatureRequest().setFilterFids(sorted(layer.allFeatureIds())[::step])
    rows, first = list(layer.getFeatures(request)), layer.fields().indexOf(mean)
    for index in range(first, layer.fields().count()):
        _round_in_table(layer, index, _numbers(rows, index))
    # The job's own fields begin with the mean. One of the user's may have any name.
    own = {name: _added(layer, name) for name in ("mean", "mean_sd", "sd", "total", "total_sd")}
    fields = {name: f for name, f in own.items() if f and layer.fields().indexOf(f) >= first}
    for name, field in fields.items():
        if own_units := units["total" if name.startswith("total") else "mean"]:
            _head_column(layer, field, f"{field} ({own_units})")
    shown = "total" if _numbers(rows, fields.get("total")) else "mean"
    if not layer.isSpatial() or not (values := _numbers(rows, fields[shown])):
        return
    _colour(layer, fields[shown], values, units[shown])
    sds = _numbers(rows, fields.get(f"{shown}_sd"))
    if sds and layer.featureCount() <= _MOST_LABELLED:
        _label(layer, fields[shown], fields[f"{shown}_sd"], sds, units[shown])


def feature_style(source: str) -> Style:
    """Return the style for a table that a job has written."""
    path, name = split_layer(source)
    with gdal.OpenEx(path, gdal.OF_VECTOR) as dataset:
        tags = (dataset.GetLayerByName(name) if name else dataset.GetLayer(0)).GetMetadata()
    units = {"mean": tags.get(UNITS_TAG, ""), "total": tags.get(TOTAL_UNITS_TAG, "")}
    return partial(_style, units=units)
