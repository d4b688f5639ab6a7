"""From what Processing hands an algorithm to the plain values of a job.

The raw values are read, not Processing's conversions of them: inside a workflow those drop a
missing list entry, and turn a misspelt choice into the default, without a word.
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


def _plain(raw: Any, context: QgsProcessingContext) -> Any:
    if isinstance(raw, QgsProperty):
        raw = raw.value(context.expressionContext())[0]
    if isinstance(raw, QVariant):
        raw = None if raw.isNull() else raw.value()
    if isinstance(raw, (list, tuple)):
        items = [_plain(item, context) for item in raw]
        return [x for item in items for x in (item if isinstance(item, list) else [item])]
    return os.fspath(raw) if isinstance(raw, os.PathLike) else raw


def _wkt(crs: QgsCoordinateReferenceSystem) -> str:
    return str(crs.toWkt(Qgis.CrsWktVariant.Preferred))


def _extent(
    algorithm: QgsProcessingAlgorithm, name: str, raw: Any, context: QgsProcessingContext
) -> Any:
    if isinstance(raw, (str, list)):
        try:
            box = kinds.Extent().parse(raw)
            return box._replace(crs=_wkt(QgsCoordinateReferenceSystem(box.crs)) or box.crs)
        except ValueError:
            pass  # it may name a layer
    rectangle = algorithm.parameterAsExtent({name: raw}, name, context)
    if rectangle.isEmpty():
        return raw
    bare = isinstance(raw, QgsRectangle) and not isinstance(raw, QgsReferencedRectangle)
    crs = "" if bare else _wkt(algorithm.parameterAsExtentCrs({name: raw}, name, context))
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
    """Read an output. This also tells `context` to load it, if the user has asked for that.

    A dialog gives `processAlgorithm` another context than `prepareAlgorithm`, and loads only what
    that one holds. So this must be called from `processAlgorithm`.
    """
    raw = _plain(parameters.get(spec.name), context)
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
    """Read an input, on the main thread. Layers come as `layers.InputLayer`, to be resolved on any."""
    name, kind = spec.name, spec.kind
    raw = _plain(parameters.get(name), context)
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
        items = raw.split(";")  # as the batch dialog writes a list
    if isinstance(kind, kinds.RasterInput):
        items = [raster_source(item, context) for item in items]
    else:
        items = [
            os.path.abspath(item) if isinstance(item, str) and item else item for item in items
        ]
    return items if kind.many or len(items) > 1 else items[0]
