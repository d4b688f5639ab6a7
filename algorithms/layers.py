"""Turn input layers into sources that the engine can open.

Most layers go to the engine as the path of their file. If QGIS knows more than the file does, such
as a filter, unsaved edits or another CRS, the layer is written to a temporary file first.
"""

from __future__ import annotations

import csv
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable

from qgis import core
from qgis.core import Qgis, QgsProcessingContext, QgsProcessingFeedback, QgsProcessingUtils
from qgis.PyQt.QtCore import Qt

from ..jobs.errors import Refusal
from ..jobs.kinds import destination_layer, join_layer, split_layer
from ..jobs.plain_paths import for_netcdf
from ..jobs.tags import ROW_FIELD
from .class_styles import categories_of, styled_classes
from .processes import Cancelled
from .raster_copies import Overrides, engine_reads, write_copy
from .text import tr

_WEB_MAP_PROVIDERS = ("wms", "arcgismapserver", "xyz", "vectortile")
_ENGINE_VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".fgb", ".csv", ".xlsx")

_CREDENTIALS = re.compile(r"authcfg=|\|credential:|://[^/]*@")

_PLAIN_VECTOR_SOURCE = re.compile(r"[^|]+(\|layername=[^|]+)?")
"""This matches a path that has no options after it, except perhaps the name of a layer."""


@dataclass(frozen=True)
class InputLayer:
    """An input that has been read on the main thread, and can be resolved later on any thread."""

    original: str
    """The file, or the layer of a GeoPackage, that must not be overwritten. It may be empty."""
    resolve: Callable[[QgsProcessingFeedback], str]
    """A function that returns a source for the engine. It may be slow, and touches no layer."""
    name: str = ""
    """The layer's name in the project, if it is a layer."""

    def is_replaced_by(self, destination: str) -> bool:
        """Return whether writing to a destination would overwrite this input."""
        file, layer = split_layer(self.original)
        written_file = split_layer(destination)[0]
        if written_file.lower().endswith(".gpkg"):  # The other layers of a GeoPackage are kept.
            is_same_layer = (layer or "").lower() == destination_layer(destination).lower()
            return is_same_layer and is_same_file(file, written_file)
        return is_same_file(file, written_file)


def is_same_file(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def file_and_layer(layer: Any) -> str:
    """Return the file that a layer shows. For a vector in a GeoPackage, add `|layername=…`."""
    registry: Any = core.QgsProviderRegistry.instance()
    parts = registry.decodeUri(layer.providerType(), layer.source())
    path = str(parts.get("path") or "")
    if not (isinstance(layer, core.QgsVectorLayer) and path.lower().endswith(".gpkg")):
        return path
    if parts.get("layerName"):
        return join_layer(path, parts["layerName"])
    sublayers = registry.providerMetadata("ogr").querySublayers(path)
    number = parts.get("layerId") or 0
    names = [sublayer.name() for sublayer in sublayers if sublayer.layerNumber() == number]
    return join_layer(path, names[0]) if names else path


def _direct_input(source: str) -> InputLayer:
    """Return an input that the engine opens directly. The path of a file is made absolute."""
    path = source.partition("|")[0]
    absolute = os.path.abspath(path) + source[len(path) :] if os.path.exists(path) else source
    return InputLayer(path, lambda feedback: absolute)


def _temporary_path(name: str, suffix: str) -> str:
    """Return a path in a new temporary folder, for the copy of a layer.

    The copy is named like the original, because scenes and labels may be paired by name.
    """
    stem = re.sub(r'[<>:"/\\|?*]', "_", name)[:100] or "layer"
    return str(Path(tempfile.mkdtemp(dir=QgsProcessingUtils.tempFolder()), stem + suffix))


def is_temporary(path: str) -> bool:
    """Return whether a path is in Processing's temporary folder."""
    return Path(QgsProcessingUtils.tempFolder()) in Path(path).parents


def _refused(message: str) -> InputLayer:
    """Return an input that refuses the job with this message when it is resolved."""

    def refuse(feedback: QgsProcessingFeedback) -> str:
        raise Refusal(message)

    return InputLayer("", refuse)


def _name_in_project(layer: Any, context: Any) -> str:
    """Return a layer's name in the project, or an empty string for a temporary layer.

    A workflow loads some layers only for itself, under names such as OUTPUT.
    """
    return "" if context.temporaryLayerStore().mapLayer(layer.id()) else str(layer.name())


def raster_source(raw: Any, context: QgsProcessingContext) -> Any:
    """Return the `InputLayer` for a raster layer, or for its id, its name or a path."""
    layer = raw
    if isinstance(raw, str) and raw:
        layer = QgsProcessingUtils.mapLayerFromString(raw, context, False)
        if layer is None:
            return _gdal_source(raw, None)
    if not isinstance(layer, core.QgsMapLayer):
        return raw  # The job will check this value, and name the parameter if it is bad.
    provider = layer.dataProvider()
    if layer.providerType() in _WEB_MAP_PROVIDERS:
        return _refused(
            tr(
                "{} is a picture from a web map, with no pixel values to read. Download the data, "
                "or right-click the layer and use Export > Save As to make a GeoTIFF."
            ).format(layer.name())
        )
    if not isinstance(layer, core.QgsRasterLayer):
        return _refused(tr("{} is not a raster layer; choose a raster.").format(layer.name()))
    # A layer's credentials stay in QGIS, which reads the layer for the engine.
    is_open_to_all = not _CREDENTIALS.search(layer.source())
    if (
        (layer.providerType() == "gdal" and is_open_to_all)
        or not layer.isValid()
        or provider is None
    ):
        source = _gdal_source(layer.source(), layer if layer.isValid() else None)
    else:
        source = _exported_raster(layer)
    return replace(source, name=_name_in_project(layer, context))


def _gdal_source(source: str, layer: Any) -> InputLayer:
    """Return the input for a raster that GDAL reads. `layer` is its layer in QGIS, or None.

    The engine gets the file itself where possible. It gets a VRT if the source has open options, or
    if the user has changed the CRS, the nodata values or the classes in QGIS. It gets a GeoTIFF
    copy if it may not be able to read the format.
    """
    registry: Any = core.QgsProviderRegistry.instance()
    parts = registry.decodeUri("gdal", source)
    name = source.partition("|")[0]
    overrides = Overrides(parts.get("openOptions") or [])
    if layer is not None:
        overrides.classes = styled_classes(layer)
        provider = layer.dataProvider()
        if layer.crs().isValid() and layer.crs() != provider.crs():
            overrides.crs = layer.crs().toWkt(Qgis.CrsWktVariant.PreferredGdal)
        for band in range(1, layer.bandCount() + 1):
            if ranges := provider.userNoDataValues(band):
                overrides.nodata_ranges[band] = [(span.min(), span.max()) for span in ranges]
            if provider.sourceHasNoDataValue(band) and not provider.useSourceNoDataValue(band):
                overrides.bands_ignoring_nodata.append(band)
    direct = _direct_input(name)
    stem = Path(parts.get("path") or name).stem + f"_{parts.get('layerName') or ''}".rstrip("_")

    def resolve(feedback: QgsProcessingFeedback) -> str:
        path = direct.resolve(feedback)
        is_readable = engine_reads(for_netcdf(path))
        if is_readable and not overrides:
            return path
        copy_path = _temporary_path(stem, ".vrt" if is_readable else ".tif")
        reason = write_copy(for_netcdf(path), copy_path, overrides, feedback.isCanceled)
        if feedback.isCanceled():
            raise Cancelled
        if reason is not None:
            raise Refusal(tr("{} cannot be read ({}); save it as a GeoTIFF.").format(name, reason))
        return copy_path

    return InputLayer(parts.get("path") or name, resolve)


def _exported_raster(layer: Any) -> InputLayer:
    """Return an input that is exported to a GeoTIFF when it is resolved.

    This is for a layer that only QGIS can read, such as a database raster, or one behind a login.
    """
    provider = layer.dataProvider().clone()
    for band in range(1, layer.bandCount() + 1):
        provider.setUserNoDataValue(band, layer.dataProvider().userNoDataValues(band))
    name = layer.name()
    grid = layer.width(), layer.height(), layer.extent(), layer.crs()

    def resolve(feedback: QgsProcessingFeedback) -> str:
        pipe = core.QgsRasterPipe()
        pipe.set(provider)
        progress = core.QgsRasterBlockFeedback()
        feedback.canceled.connect(progress.cancel, Qt.ConnectionType.DirectConnection)
        path = _temporary_path(name, ".tif")
        context = core.QgsCoordinateTransformContext()
        status = core.QgsRasterFileWriter(path).writeRaster(pipe, *grid, context, progress)
        if feedback.isCanceled():
            raise Cancelled
        if status != Qgis.RasterFileWriterResult.Success:
            message = tr("{} could not be read; save it as a GeoTIFF with Export > Save As.")
            raise Refusal(message.format(name))
        return path

    return InputLayer("", resolve)


def legend_from_style(layer: Any, field: str) -> InputLayer | None:
    """Return a table of the classes in a vector layer's style, or None if that has none."""
    if not (rows := categories_of(layer, field)):
        return None

    def resolve(feedback: QgsProcessingFeedback) -> str:
        path = _temporary_path("style", ".csv")
        with open(path, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("code", "name", "colour"), *rows])
        return path

    return InputLayer("", resolve)


def _is_just_a_file(layer: Any) -> bool:
    """Return whether the engine can read a vector layer's file and see just what QGIS shows."""
    fields = layer.fields()
    return bool(
        layer.providerType() == "ogr"
        and not _CREDENTIALS.search(layer.source())
        and not layer.subsetString()
        and not layer.isModified()
        and layer.crs() == layer.dataProvider().crs()
        and fields.count() == layer.dataProvider().fields().count()
        and _PLAIN_VECTOR_SOURCE.fullmatch(layer.source())
        and layer.source().partition("|")[0].lower().endswith(_ENGINE_VECTOR_SUFFIXES)
    )


def layer_of(algorithm: Any, name: str, raw: Any, context: QgsProcessingContext) -> Any:
    """Return the whole layer behind a vector parameter's raw value, which may be a selection of it."""
    is_selection = isinstance(raw, core.QgsProcessingFeatureSourceDefinition)
    return algorithm.parameterAsVectorLayer(
        {name: raw.source if is_selection else raw}, name, context
    )


def vector_source(algorithm: Any, name: str, raw: Any, context: QgsProcessingContext) -> Any:
    """Return the `InputLayer` for the raw value of the vector parameter `name`.

    A plain file is passed on as it is. Anything else, such as a selection of features, is exported
    to a GeoPackage when it is resolved.
    """
    layer = raw
    if isinstance(raw, str):
        layer = QgsProcessingUtils.mapLayerFromString(raw, context, False)
        if layer is None and _PLAIN_VECTOR_SOURCE.fullmatch(raw):
            return _direct_input(raw)
    if isinstance(layer, core.QgsVectorLayer) and layer.isValid() and _is_just_a_file(layer):
        is_geopackage = layer.source().lower().endswith(".gpkg")
        source = file_and_layer(layer) if is_geopackage else layer.source()
        return replace(_direct_input(source), name=_name_in_project(layer, context))
    features = algorithm.parameterAsSource({name: raw}, name, context)
    if features is None:
        return _refused(tr("{} is not a vector layer that QGIS can open.").format(name))
    whole_layer = layer_of(algorithm, name, raw, context)

    def resolve(feedback: QgsProcessingFeedback) -> str:
        path = _temporary_path(features.sourceName(), ".gpkg")
        options = core.QgsVectorFileWriter.SaveVectorOptions()
        options.layerOptions = [f"FID={ROW_FIELD}", "SPATIAL_INDEX=NO"]
        layout = features.fields(), features.wkbType(), features.sourceCrs()
        writer = core.QgsVectorFileWriter.create(
            path, *layout, core.QgsCoordinateTransformContext(), options
        )
        unchecked = Qgis.ProcessingFeatureSourceFlag.SkipGeometryValidityChecks
        for feature in features.getFeatures(core.QgsFeatureRequest(), unchecked):
            if feedback.isCanceled():
                raise Cancelled
            if not writer.addFeature(feature):
                message = tr("{} could not be read ({}); save it as a GeoPackage.")
                raise Refusal(message.format(features.sourceName(), writer.errorMessage()))
        del writer  # This closes the file.
        return path

    original = file_and_layer(whole_layer) if whole_layer else ""
    return InputLayer(original, resolve, features.sourceName())
