"""Turn the values that Processing hands an algorithm into the plain values of a job.

The raw values are read, and not Processing's conversions of them. Inside a workflow, those
conversions silently drop a missing list entry, and turn a misspelt choice into the default.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsDataSourceUri,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProperty,
    QgsRectangle,
    QgsReferencedRectangle,
)
from qgis.PyQt.QtCore import QVariant

from ..jobs import kinds
from ..jobs.job import Parameter
from .layers import raster_source, vector_source


def _unwrap(raw: Any, context: QgsProcessingContext) -> Any:
    """Return a raw value without its Qt or QGIS wrapper. Nested lists become one flat list."""
    if isinstance(raw, QgsProperty):
        raw = raw.value(context.expressionContext())[0]
    if isinstance(raw, QVariant):
        raw = None if raw.isNull() else raw.value()
    if isinstance(raw, (list, tuple)):
        items = []
        for item in raw:
            value = _unwrap(item, context)
            if isinstance(value, list):
                items.extend(value)
            else:
                items.append(value)
        return items
    return os.fspath(raw) if isinstance(raw, os.PathLike) else raw


def _wkt(crs: QgsCoordinateReferenceSystem) -> str:
    return str(crs.toWkt(Qgis.CrsWktVariant.Preferred))


def _extent(
    algorithm: QgsProcessingAlgorithm, name: str, raw: Any, context: QgsProcessingContext
) -> Any:
    """Return an extent as a `Box`, or the raw value if it cannot be read as an extent."""
    if isinstance(raw, (str, list)):
        try:
            box = kinds.Extent().parse(raw)
            return box._replace(crs=_wkt(QgsCoordinateReferenceSystem(box.crs)) or box.crs)
        except ValueError:
            pass  # The text may be the name of a layer, whose extent QGIS finds below.
    rectangle = algorithm.parameterAsExtent({name: raw}, name, context)
    if rectangle.isEmpty():
        return raw
    has_no_crs = isinstance(raw, QgsRectangle) and not isinstance(raw, QgsReferencedRectangle)
    crs = "" if has_no_crs else _wkt(algorithm.parameterAsExtentCrs({name: raw}, name, context))
    sides = rectangle.xMinimum(), rectangle.xMaximum(), rectangle.yMinimum(), rectangle.yMaximum()
    return kinds.Box(*sides, crs)


def engine_destination(destination: str) -> str:
    """Return a destination as the engine takes it: absolute, and with `|layername=` for a layer."""
    path, layer = kinds.split_layer(destination)
    if destination.startswith("ogr:"):  # This is how QGIS's own algorithms name a layer.
        address = QgsDataSourceUri(destination[len("ogr:") :])
        path, layer = address.database(), address.table()
    path = os.path.abspath(path)
    return kinds.join_layer(path, layer) if layer else path


def read_destination(
    algorithm: QgsProcessingAlgorithm,
    spec: Parameter,
    parameters: Mapping[str, Any],
    context: QgsProcessingContext,
) -> str | None:
    """Return an output's destination, or None if the output is not wanted.

    This also tells `context` to load the output, if the user has asked for that. It must be called
    from `processAlgorithm`. A dialog gives that method another context than `prepareAlgorithm`, and
    loads only the layers in that context.
    """
    raw = _unwrap(parameters.get(spec.name), context)
    if kinds.is_unset(raw):
        return None
    is_layer = isinstance(spec.kind, (kinds.RasterDestination, kinds.VectorDestination))
    convert = algorithm.parameterAsOutputLayer if is_layer else algorithm.parameterAsFileOutput
    destination = convert({spec.name: raw}, spec.name, context)
    return engine_destination(destination) if destination else None


def read_input(
    algorithm: QgsProcessingAlgorithm,
    spec: Parameter,
    parameters: Mapping[str, Any],
    context: QgsProcessingContext,
) -> Any:
    """Return the value of an input, or None if it is unset. Call this on the main thread.

    A layer is returned as an `InputLayer`, which can then be resolved on any thread.
    """
    name, kind = spec.name, spec.kind
    raw = _unwrap(parameters.get(name), context)
    if kinds.is_unset(raw):
        return None
    if isinstance(kind, kinds.Extent):
        return _extent(algorithm, name, raw, context)
    if isinstance(kind, kinds.VectorInput):
        return vector_source(algorithm, name, raw, context)
    if not isinstance(kind, kinds.FilePath):
        return raw
    items = raw if isinstance(raw, list) else [raw]
    if kind.many and isinstance(raw, str) and not os.path.exists(raw):
        items = raw.split(";")  # The batch dialog joins a list with semicolons.
    if isinstance(kind, kinds.RasterInput):
        items = [raster_source(item, context) for item in items]
    else:
        items = [
            os.path.abspath(item) if isinstance(item, str) and item else item for item in items
        ]
    return items if kind.many or len(items) > 1 else items[0]
