"""Styles for the vector layers that jobs write.

Zones are coloured by their totals, and stations by their means. Forecasts with dates are put on
QGIS's time slider.
"""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Any

from osgeo import gdal
from qgis import core
from qgis.core import Qgis, QgsExpression

from ..jobs.kinds import split_layer
from ..jobs.tags import IS_CHANGE_TAG, TOTAL_UNITS_TAG, UNITS_TAG
from .raster_styles import CHANGES, VALUES, Style, ramp

_SAMPLE_ROWS = 5000
"""A style is chosen from at most this many rows. Reading more would freeze the window."""

_MOST_LABELLED = 200
"""A layer with more zones than this gets no labels, because they would cover the map."""

_OWN_LABEL = "terrasigma/label"
"""The layer property that holds the expression with which TerraSigma labelled the layer."""

_NO_LIMIT = 1e300
"""A class bound that lies beyond any real value."""


def _added_field(layer: Any, name: str) -> str | None:
    """Return the field that a job added under this name, or None.

    If the input already had a field of that name, the job added a suffix such as _2. So the last
    field that matches is the job's.
    """
    names = [field for field in layer.fields().names() if re.fullmatch(rf"{name}(_\d+)?", field)]
    return names[-1] if names else None


def _numbers(rows: list[Any], field: int | str | None) -> list[float]:
    """Return the floating-point values of a field. A field of None has no values."""
    return [row[field] for row in rows if field is not None and isinstance(row[field], float)]


def _round_in_table(layer: Any, index: int, values: list[float]) -> None:
    """Round a column of the attribute table, so that its largest value shows four digits.

    The file keeps all the digits.
    """
    if values:
        places = max(0, 3 - math.floor(math.log10(max(map(abs, values)) or 1)))
        options = {"Precision": places, "AllowNull": True, "Style": "SpinBox"}
        layer.setEditorWidgetSetup(index, core.QgsEditorWidgetSetup("Range", options))


def _set_column_heading(layer: Any, field: str, heading: str) -> None:
    """Give a column of the attribute table a heading and room for it, unless the user has."""
    index = layer.fields().indexOf(field)
    if (alias := layer.attributeAlias(index)) and not alias.startswith(f"{field} ("):
        return
    table = layer.attributeTableConfig()
    layer.setFieldAlias(index, heading)
    table.setColumnWidth(index, max(100, 9 * len(heading)))
    layer.setAttributeTableConfig(table)


def _put_on_time_slider(layer: Any, field: str) -> None:
    temporal = layer.temporalProperties()
    temporal.setMode(Qgis.VectorTemporalMode.FeatureDateTimeInstantFromField)
    temporal.setStartField(field)
    temporal.setIsActive(True)


def _colour(layer: Any, field: str, values: list[float], units: str, is_change: bool) -> None:
    """Colour the features in five classes: of equal counts, or for changes evenly around zero.

    The outer classes have no limit.
    """
    method: Any = core.QgsClassificationQuantile()
    count = min(5, len(set(values)))
    if is_change:
        reach = max(map(abs, values)) or 1
        method, values, count = core.QgsClassificationEqualInterval(), [-reach, reach], 5
    method.setLabelPrecision(max(0, 2 - math.floor(math.log10(max(values) - min(values) or 1))))
    classes = method.classes(values, count)
    renderer = core.QgsGraduatedSymbolRenderer(field)
    for index, value_class in enumerate(classes):
        low = value_class.lowerBound() if index > 0 else -_NO_LIMIT
        high = value_class.upperBound() if index + 1 < len(classes) else _NO_LIMIT
        symbol = core.QgsSymbol.defaultSymbol(layer.geometryType())
        if isinstance(symbol, core.QgsMarkerSymbol):
            symbol.setSize(4)
        label = f"{value_class.label()} {units}".strip()
        renderer.addClassRange(core.QgsRendererRange(low, high, symbol, label))
    renderer.updateColorRamp(ramp(CHANGES if is_change else VALUES))
    layer.setRenderer(renderer)


def _label(layer: Any, field: str, sd_field: str, sds: list[float], units: str) -> None:
    """Write "12,300 ± 800 Mg" on each zone, rounded so that a typical error keeps two digits.

    After a second run only the text is renewed, and only if the user has not changed it.
    """
    median_sd = sorted(sds)[len(sds) // 2]
    places = 1 - math.floor(math.log10(median_sd or 1))
    value, sd = (
        f"format_number(round({QgsExpression.quotedColumnRef(name)}, {places}), {max(0, places)})"
        for name in (field, sd_field)
    )
    ending = QgsExpression.quotedString(f" {units}".rstrip())
    expression = f"{value} || ' ± ' || {sd} || {ending}"
    earlier_expression = layer.customProperty(_OWN_LABEL)
    labeling = layer.labeling()
    if earlier_expression is None and labeling is None:
        settings = core.QgsPalLayerSettings()
        settings.isExpression = True
        settings.placement = Qgis.LabelPlacement.Horizontal
        text_format = core.QgsTextFormat()
        text_format.buffer().setEnabled(True)
        settings.setFormat(text_format)
        layer.setLabelsEnabled(True)
    elif labeling and labeling.type() == "simple":
        settings = labeling.settings()
        if settings.fieldName != earlier_expression:
            return
    else:
        return
    settings.fieldName = expression
    layer.setLabeling(core.QgsVectorLayerSimpleLabeling(settings))
    layer.setCustomProperty(_OWN_LABEL, expression)


def _style(layer: Any, units: dict[str, str], is_change: bool) -> None:
    """Style a layer of zones or forecasts, and its attribute table.

    `units` holds the units of the fields `mean` and `total`. Either may be an empty string.
    """
    if time_field := _added_field(layer, "date_time"):
        _put_on_time_slider(layer, time_field)
    if not (mean_field := _added_field(layer, "mean")):
        return
    step = 1 + layer.featureCount() // _SAMPLE_ROWS
    request = core.QgsFeatureRequest().setFilterFids(sorted(layer.allFeatureIds())[::step])
    rows = list(layer.getFeatures(request))

    # The fields that the job added begin with the mean. Earlier fields are the user's, even if
    # they have a name such as "total".
    first_added = layer.fields().indexOf(mean_field)
    for index in range(first_added, layer.fields().count()):
        _round_in_table(layer, index, _numbers(rows, index))
    fields = {}
    for name in ("mean", "mean_sd", "sd", "total", "total_sd"):
        field = _added_field(layer, name)
        if field and layer.fields().indexOf(field) >= first_added:
            fields[name] = field
    for name, field in fields.items():
        if field_units := units["total" if name.startswith("total") else "mean"]:
            _set_column_heading(layer, field, f"{field} ({field_units})")

    shown = "total" if _numbers(rows, fields.get("total")) else "mean"
    if not layer.isSpatial() or not (values := _numbers(rows, fields[shown])):
        return
    _colour(layer, fields[shown], values, units[shown], is_change)
    sds = _numbers(rows, fields.get(f"{shown}_sd"))
    if sds and layer.featureCount() <= _MOST_LABELLED:
        _label(layer, fields[shown], fields[f"{shown}_sd"], sds, units[shown])


def feature_style(source: str) -> Style:
    """Return the style for a table that a job has written."""
    path, name = split_layer(source)
    dataset = gdal.OpenEx(path, gdal.OF_VECTOR)
    tags = (dataset.GetLayerByName(name) if name else dataset.GetLayer(0)).GetMetadata()
    units = {"mean": tags.get(UNITS_TAG, ""), "total": tags.get(TOTAL_UNITS_TAG, "")}
    return partial(_style, units=units, is_change=IS_CHANGE_TAG in tags)
