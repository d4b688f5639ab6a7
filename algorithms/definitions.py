"""Turn a job's parameters and results into the definitions from which Processing makes dialogs."""

from __future__ import annotations

import math
from typing import Any

from qgis import core
from qgis.core import Qgis

from ..jobs import kinds
from ..jobs.job import ExtraResult, Parameter
from .text import tr

_SOURCES = Qgis.ProcessingSourceType
_GEOMETRIES = {
    "point": _SOURCES.VectorPoint,
    "polygon": _SOURCES.VectorPolygon,
    "table": _SOURCES.Vector,
}
_ALWAYS_SET = (kinds.Choice, kinds.Flag, kinds.Number)


def _input_definition(spec: Parameter) -> Any:
    kind, default = spec.kind, spec.default
    name_and_label = spec.name, tr(spec.label)
    if isinstance(kind, kinds.RasterInput):
        if kind.many:
            return core.QgsProcessingParameterMultipleLayers(
                *name_and_label, layerType=_SOURCES.Raster
            )
        return core.QgsProcessingParameterRasterLayer(*name_and_label)
    if isinstance(kind, kinds.VectorInput):
        types = [_GEOMETRIES[name] for name in kind.geometries]
        return core.QgsProcessingParameterFeatureSource(*name_and_label, types=types)
    if isinstance(kind, kinds.FileInput):
        if kind.many:
            files = core.QgsProcessingParameterMultipleLayers(
                *name_and_label, layerType=_SOURCES.File
            )
            files.setMetadata({"widget_wrapper": {"class": f"{__package__}.widgets.Files"}})
            return files
        return core.QgsProcessingParameterFile(
            *name_and_label, fileFilter=f"{kind.filter};;All files (*)"
        )
    if isinstance(kind, kinds.Fields):
        return core.QgsProcessingParameterField(
            *name_and_label, parentLayerParameterName=kind.of, allowMultiple=kind.many
        )
    if isinstance(kind, kinds.Choice):
        return core.QgsProcessingParameterEnum(
            *name_and_label,
            options=kind.options,
            allowMultiple=kind.many,
            defaultValue=(list(default) or None) if kind.many else default,
            usesStaticStrings=True,
        )
    if isinstance(kind, kinds.Number):
        number_types = Qgis.ProcessingNumberParameterType
        number = core.QgsProcessingParameterNumber(
            *name_and_label,
            type=number_types.Integer if kind.whole else number_types.Double,
            defaultValue=default,
        )
        for limit, set_limit in ((kind.low, number.setMinimum), (kind.high, number.setMaximum)):
            if math.isfinite(limit):
                set_limit(limit)
        return number
    if isinstance(kind, kinds.Flag):
        return core.QgsProcessingParameterBoolean(*name_and_label, defaultValue=default)
    if isinstance(kind, kinds.Extent):
        return core.QgsProcessingParameterExtent(*name_and_label)
    text = ", ".join(map(str, default)) if isinstance(default, tuple) else default
    return core.QgsProcessingParameterString(*name_and_label, defaultValue=text or None)


def _destination_definition(spec: Parameter) -> Any:
    kind = spec.kind
    name_and_label = spec.name, tr(spec.label)
    options: dict[str, Any] = {"createByDefault": spec.required or spec.suggested}
    if isinstance(kind, kinds.RasterDestination):
        return core.QgsProcessingParameterRasterDestination(*name_and_label, **options)
    if isinstance(kind, kinds.VectorDestination):
        return core.QgsProcessingParameterVectorDestination(*name_and_label, **options)
    if isinstance(kind, kinds.FileDestination):
        return core.QgsProcessingParameterFileDestination(
            *name_and_label, fileFilter=kind.filter, **options
        )
    return core.QgsProcessingParameterFolderDestination(*name_and_label, **options)


def parameter_definition(spec: Parameter) -> Any:
    """Return the Processing parameter for one of a job's inputs or outputs."""
    definition = _destination_definition(spec) if spec.is_output else _input_definition(spec)
    definition.setHelp(tr(spec.help))
    flags = definition.flags()
    # A choice, a checkbox or a number that has a default is never empty in the dialog, so it
    # should not be labelled "optional".
    is_always_set = isinstance(spec.kind, _ALWAYS_SET) and not kinds.is_unset(spec.default)
    if not spec.required and not is_always_set:
        flags |= Qgis.ProcessingParameterFlag.Optional
    if spec.advanced and not spec.is_output:
        flags |= Qgis.ProcessingParameterFlag.Advanced
    definition.setFlags(flags)
    return definition


def output_definition(extra: ExtraResult) -> Any:
    """Return the Processing output for a result that has no destination parameter."""
    if getattr(extra.kind, "many", False):
        return core.QgsProcessingOutputMultipleLayers(extra.name, tr(extra.label))
    return core.QgsProcessingOutputString(extra.name, tr(extra.label))
