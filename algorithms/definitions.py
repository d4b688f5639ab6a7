"""A job's parameters and results as Processing defines them."""

from __future__ import annotations

import math
from typing import Any

from qgis import core
from qgis.core import Qgis

from ..jobs import kinds
from ..jobs.job import ExtraResult, Parameter
from .text import tr

_SOURCES = Qgis.ProcessingSourceType
_GEOMETRIES = {"point": _SOURCES.VectorPoint, "polygon": _SOURCES.VectorPolygon}
_ALWAYS_SET = (kinds.Choice, kinds.Flag, kinds.Number)


def _input(spec: Parameter) -> Any:
    kind, default, named = spec.kind, spec.default, (spec.name, tr(spec.label))
    if isinstance(kind, kinds.RasterInput):
        if kind.many:
            return core.QgsProcessingParameterMultipleLayers(*named, layerType=_SOURCES.Raster)
        return core.QgsProcessingParameterRasterLayer(*named)
    if isinstance(kind, kinds.VectorInput):
        types = [_GEOMETRIES[name] for name in kind.geometries] or [_SOURCES.Vector]
        return core.QgsProcessingParameterFeatureSource(*named, types=types)
    if isinstance(kind, kinds.FileInput):
        if kind.many:
            files = core.QgsProcessingParameterMultipleLayers(*named, layerType=_SOURCES.File)
            files.setMetadata({"widget_wrapper": {"class": f"{__package__}.widgets.Files"}})
            return files
        return core.QgsProcessingParameterFile(*named, fileFilter=f"{kind.filter};;All files (*)")
    if isinstance(kind, kinds.Fields):
        return core.QgsProcessingParameterField(
            *named, parentLayerParameterName=kind.of, allowMultiple=kind.many
        )
    if isinstance(kind, kinds.Choice):
        return core.QgsProcessingParameterEnum(
            *named,
            options=kind.options,
            allowMultiple=kind.many,
            defaultValue=(list(default) or None) if kind.many else default,
            usesStaticStrings=True,
        )
    if isinstance(kind, kinds.Number):
        numbers = Qgis.ProcessingNumberParameterType
        number = core.QgsProcessingParameterNumber(
            *named, type=numbers.Integer if kind.whole else numbers.Double, defaultValue=default
        )
        for limit, set_limit in ((kind.low, number.setMinimum), (kind.high, number.setMaximum)):
            if math.isfinite(limit):
                set_limit(limit)
        return number
    if isinstance(kind, kinds.Flag):
        return core.QgsProcessingParameterBoolean(*named, defaultValue=default)
    if isinstance(kind, kinds.Extent):
        return core.QgsProcessingParameterExtent(*named)
    text = ", ".join(map(str, default)) if isinstance(default, tuple) else default
    return core.QgsProcessingParameterString(*named, defaultValue=text or None)


def _destination(spec: Parameter) -> Any:
    kind, named = spec.kind, (spec.name, tr(spec.label))
    options: dict[str, Any] = {"createByDefault": spec.required or spec.suggested}
    if isinstance(kind, kinds.RasterDestination):
        return core.QgsProcessingParameterRasterDestination(*named, **options)
    if isinstance(kind, kinds.VectorDestination):
        return core.QgsProcessingParameterVectorDestination(*named, **options)
    if isinstance(kind, kinds.FileDestination):
        return core.QgsProcessingParameterFileDestination(*named, fileFilter=kind.filter, **options)
    return core.QgsProcessingParameterFolderDestination(*named, **options)


def parameter_definition(spec: Parameter) -> Any:
    definition = (_destination if spec.is_output else _input)(spec)
    definition.setHelp(tr(spec.help))
    flags = definition.flags()
    # A choice or a box that has a default is never empty, so it should not read "optional".
    is_always_set = isinstance(spec.kind, _ALWAYS_SET) and not kinds.is_unset(spec.default)
    if not spec.required and not is_always_set:
        flags |= Qgis.ProcessingParameterFlag.Optional
    if spec.advanced and not spec.is_output:
        flags |= Qgis.ProcessingParameterFlag.Advanced
    definition.setFlags(flags)
    return definition


def output_definition(extra: ExtraResult) -> Any:
    if getattr(extra.kind, "many", False):
        return core.QgsProcessingOutputMultipleLayers(extra.name, tr(extra.label))
    return core.QgsProcessingOutputString(extra.name, tr(extra.label))
