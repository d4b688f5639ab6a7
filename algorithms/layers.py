"""A layer goes to the engine as its path or, where QGIS knows more than the file, as a new file."""

from __future__ import annotations

import json
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable

from osgeo import gdal
from qgis import core
from qgis.core import Qgis, QgsProcessingContext, QgsProcessingFeedback, QgsProcessingUtils
from qgis.PyQt.QtCore import Qt

from ..jobs.errors import Refusal
from ..jobs.kinds import destination_layer, join_layer, split_layer
from ..jobs.tags import NODATA_TAG, ROW_FIELD
from .processes import Cancelled
from .text import tr

# The formats that the engine's own GDAL is sure to read. QGIS's may have more, such as HDF4 or ECW.
_ENGINE_READS = re.compile(
    "GTiff|COG|VRT|JP2.*|netCDF|HDF5.*|GRIB|GPKG|HFA|ENVI|EHdr|AAIGrid|PNG|JPEG|SENTINEL2|SAGA|RST"
)
_PICTURES = ("wms", "arcgismapserver", "xyz", "vectortile")
_PLAIN_VECTORS = (".gpkg", ".shp", ".geojson", ".fgb", ".csv", ".xlsx")


@dataclass(frozen=True)
class InputLayer:
    original: str
    """The file, or the layer of a GeoPackage, that must not be overwritten. It may be empty."""
    resolve: Callable[[QgsProcessingFeedback], str]
    """Gives what the engine can open. It may take long, and touches no layer."""
    name: str = ""
    """The layer's name in the project, if it is a layer."""

    def is_replaced_by(self, destination: str) -> bool:
        (file, layer), written = split_layer(self.original), split_layer(destination)[0]
        if written.lower().endswith(".gpkg"):  # Its other layers stay.
            is_same_layer = (layer or "").lower() == destination_layer(destination).lower()
            return is_same_layer and is_same_file(file, written)
        return is_same_file(file, written)


def is_same_file(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def file_and_layer(layer: Any) -> str:
    """Return the file that a layer shows, with the layer's name if it is a GeoPackage's vector."""
    registry: Any = core.QgsProviderRegistry.instance()
    parts = registry.decodeUri(layer.providerType(), layer.source())
    path = str(parts.get("path") or "")
    if not (isinstance(layer, core.QgsVectorLayer) and path.lower().endswith(".gpkg")):
        return path
    if parts.get("layerName"):
        return join_layer(path, parts["layerName"])
    inside = registry.providerMetadata("ogr").querySublayers(path)
    names = [own.name() for own in inside if own.layerNumber() == (parts.get("layerId") or 0)]
    return join_layer(path, names[0]) if names else path


def _as_it_is(source: str) -> InputLayer:
    path = source.partition("|")[0]
    absolute = os.path.abspath(path) + source[len(path) :] if os.path.exists(path) else source
    return InputLayer(path, lambda feedback: absolute)


def _temporary(name: str, suffix: str) -> str:
    """Named like the original, since scenes and labels may be paired by name."""
    stem = re.sub(r'[<>:"/\\|?*]', "_", name)[:100] or "layer"
    return str(Path(tempfile.mkdtemp(dir=QgsProcessingUtils.tempFolder()), stem + suffix))


def is_temporary(path: str) -> bool:
    return Path(QgsProcessingUtils.tempFolder()) in Path(path).parents


def _refused(message: str) -> InputLayer:
    def refuse(feedback: QgsProcessingFeedback) -> str:
        raise Refusal(message)

    return InputLayer("", refuse)


def _name(layer: Any, context: Any) -> str:
    """Return a layer's name, unless a workflow has loaded it for itself, as OUTPUT or the like."""
    return "" if context.temporaryLayerStore().mapLayer(layer.id()) else str(layer.name())


def raster_source(raw: Any, context: QgsProcessingContext) -> Any:
    layer = raw
    if isinstance(raw, str) and raw:
        layer = QgsProcessingUtils.mapLayerFromString(raw, context, False)
        if layer is None:
            return _gdal_source(raw, None)
    if not isinstance(layer, core.QgsMapLayer):
        return raw  # the job refuses it by name
    provider = layer.dataProvider()
    if layer.providerType() in _PICTURES:
        return _refused(
            tr(
                "{} is a picture from a web map, with no pixel values to read. Download the data, "
                "or right-click the layer and use Export > Save As to make a GeoTIFF."
            ).format(layer.name())
        )
    if not isinstance(layer, core.QgsRasterLayer):
        return _refused(tr("{} is not a raster layer; choose a raster.").format(layer.name()))
    if layer.providerType() == "gdal" or not layer.isValid() or provider is None:
        source = _gdal_source(layer.source(), layer if layer.isValid() else None)
    else:
        source = _exported(layer)
    return replace(source, name=_name(layer, context))


def _gdal_source(source: str, layer: Any) -> InputLayer:
    registry: Any = core.QgsProviderRegistry.instance()
    parts = registry.decodeUri("gdal", source)
    name, options = source.partition("|")[0], parts.get("openOptions") or []
    crs, ranges, unused = None, {}, []
    if layer is not None:
        provider = layer.dataProvider()
        if layer.crs().isValid() and layer.crs() != provider.crs():
            crs = layer.crs().toWkt(Qgis.CrsWktVariant.PreferredGdal)
        for band in range(1, layer.bandCount() + 1):
            if own := provider.userNoDataValues(band):
                ranges[band] = [(each.min(), each.max()) for each in own]
            if provider.sourceHasNoDataValue(band) and not provider.useSourceNoDataValue(band):
                unused.append(band)
    plain = _as_it_is(name)
    stem = Path(parts.get("path") or name).stem + f"_{parts.get('layerName') or ''}".rstrip("_")

    def resolve(feedback: QgsProcessingFeedback) -> str:
        path = plain.resolve(feedback)
        with gdal.ExceptionMgr(False), gdal.quiet_errors():
            driver = gdal.IdentifyDriverEx(path, gdal.OF_RASTER)
            readable = driver is None or _ENGINE_READS.fullmatch(driver.ShortName)
            if readable and not (crs or ranges or unused or options):
                return path
            dataset = gdal.OpenEx(path, gdal.OF_RASTER, open_options=options)
            copy = _temporary(stem, ".vrt" if readable else ".tif")
            made = dataset and gdal.Translate(
                copy, dataset, outputSRS=crs, callback=lambda *_: not feedback.isCanceled()
            )
            if feedback.isCanceled():
                raise Cancelled
            if not made:
                message = tr("{} cannot be read ({}); save it as a GeoTIFF.")
                raise Refusal(message.format(name, gdal.GetLastErrorMsg()))
            for band, own in ranges.items():
                made.GetRasterBand(band).SetMetadataItem(NODATA_TAG, json.dumps(own))
            for band in unused:
                made.GetRasterBand(band).DeleteNoDataValue()
            made.Close()
        return copy

    return InputLayer(parts.get("path") or name, resolve)


def _exported(layer: Any) -> InputLayer:
    """A layer that only QGIS can read, such as a database raster or a virtual one."""
    provider = layer.dataProvider().clone()
    for band in range(1, layer.bandCount() + 1):
        provider.setUserNoDataValue(band, layer.dataProvider().userNoDataValues(band))
    name, grid = layer.name(), (layer.width(), layer.height(), layer.extent(), layer.crs())

    def resolve(feedback: QgsProcessingFeedback) -> str:
        pipe, progress = core.QgsRasterPipe(), core.QgsRasterBlockFeedback()
        pipe.set(provider)
        feedback.canceled.connect(progress.cancel, Qt.ConnectionType.DirectConnection)
        path = _temporary(name, ".tif")
        context = core.QgsCoordinateTransformContext()
        status = core.QgsRasterFileWriter(path).writeRaster(pipe, *grid, context, progress)
        if feedback.isCanceled():
            raise Cancelled
        if status != Qgis.RasterFileWriterResult.Success:
            message = tr("{} could not be read; save it as a GeoTIFF with Export > Save As.")
            raise Refusal(message.format(name))
        return path

    return InputLayer("", resolve)


def _is_just_a_file(layer: Any) -> bool:
    fields = layer.fields()
    return bool(
        layer.providerType() == "ogr"
        and not layer.subsetString()
        and not layer.isModified()
        and layer.crs() == layer.dataProvider().crs()
        and fields.count() == layer.dataProvider().fields().count()
        and re.fullmatch(r"[^|]+(\|layername=[^|]+)?", layer.source())
        and layer.source().partition("|")[0].lower().endswith(_PLAIN_VECTORS)
    )


def vector_source(algorithm: Any, name: str, raw: Any, context: QgsProcessingContext) -> Any:
    layer = raw
    if isinstance(raw, str):
        layer = QgsProcessingUtils.mapLayerFromString(raw, context, False)
        if layer is None and re.fullmatch(r"[^|]+(\|layername=[^|]+)?", raw):
            return _as_it_is(raw)
    if isinstance(layer, core.QgsVectorLayer) and layer.isValid() and _is_just_a_file(layer):
        return replace(_as_it_is(layer.source()), name=_name(layer, context))
    features = algorithm.parameterAsSource({name: raw}, name, context)
    if features is None:
        return _refused(tr("{} is not a vector layer that QGIS can open.").format(name))
    whole = algorithm.parameterAsVectorLayer({name: getattr(raw, "source", raw)}, name, context)

    def resolve(feedback: QgsProcessingFeedback) -> str:
        path, options = (
            _temporary(features.sourceName(), ".gpkg"),
            core.QgsVectorFileWriter.SaveVectorOptions(),
        )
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
        del writer  # which closes the file
        return path

    return InputLayer(file_and_layer(whole) if whole else "", resolve, features.sourceName())
