"""Zones and stations coloured by their mean, and forecasts put on the time slider."""

from __future__ import annotations

import math
import re
from typing import Any

from qgis import core
from qgis.core import Qgis

_SAMPLE = 5000


def _added(layer: Any, name: str) -> str | None:
    """The field that a job added under this name: the last, if the name was already taken."""
    names = [field for field in layer.fields().names() if re.fullmatch(rf"{name}(_\d+)?", field)]
    return names[-1] if names else None


def _numbers(rows: list[Any], field: int | str) -> list[float]:
    return [row[field] for row in rows if isinstance(row[field], float)]


def _round_in_table(layer: Any, index: int, values: list[float]) -> None:
    """The attribute table shows four digits of the largest value. The file keeps them all."""
    if values:
        places = max(0, 3 - math.floor(math.log10(max(map(abs, values)) or 1)))
        options = {"Precision": places, "AllowNull": True, "Style": "SpinBox"}
        layer.setEditorWidgetSetup(index, core.QgsEditorWidgetSetup("Range", options))


def style_features(layer: Any, ramp: core.QgsColorRamp) -> None:
    mean, time = _added(layer, "mean"), _added(layer, "date_time")
    if time:
        temporal = layer.temporalProperties()
        temporal.setMode(Qgis.VectorTemporalMode.FeatureDateTimeInstantFromField)
        temporal.setStartField(time)
        temporal.setIsActive(True)
    if not mean:
        return
    # Reading every row of a large table would freeze the window.
    step = 1 + layer.featureCount() // _SAMPLE
    request = core.QgsFeatureRequest().setFilterFids(sorted(layer.allFeatureIds())[::step])
    rows = list(layer.getFeatures(request))
    for index in range(layer.fields().indexOf(mean), layer.fields().count()):
        _round_in_table(layer, index, _numbers(rows, index))
    values = _numbers(rows, mean)
    if not values or not layer.isSpatial():
        return
    method = core.QgsClassificationQuantile()
    method.setLabelPrecision(max(0, 2 - math.floor(math.log10(max(values) - min(values) or 1))))
    classes = method.classes(values, min(5, len(set(values))))
    renderer = core.QgsGraduatedSymbolRenderer(mean)
    for number, each in enumerate(classes):
        low = each.lowerBound() if number else -math.inf
        high = each.upperBound() if number + 1 < len(classes) else math.inf
        symbol = core.QgsSymbol.defaultSymbol(layer.geometryType())
        if isinstance(symbol, core.QgsMarkerSymbol):
            symbol.setSize(4)
        renderer.addClassRange(
            core.QgsRendererRange(max(low, -1e300), min(high, 1e300), symbol, each.label())
        )
    renderer.updateColorRamp(ramp)
    layer.setRenderer(renderer)
