"""Prepare a result that QGIS is going to load: its name, its overviews and its style."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from osgeo import gdal
from qgis import core
from qgis.core import QgsProcessingContext, QgsProcessingFeedback

from ..jobs.kinds import split_layer
from ..jobs.roles import MEAN
from .feature_styles import feature_style
from .layers import is_temporary
from .raster_styles import Style, raster_style

_OVERVIEWS_FROM = 2048
"""Rasters with a longer side get overviews."""

_OWN_STYLE = "terrasigma/style"
"""A layer's property: the summary of the style that TerraSigma gave it."""


def _summary(layer: Any) -> str:
    """Return a text that changes when the user changes what a layer shows, or its colours."""
    renderer = layer.renderer()
    if renderer is None:
        return ""
    if isinstance(layer, core.QgsVectorLayer):
        items = renderer.legendSymbolItems()
        classes = [(item.label(), item.symbol().color().name()) for item in items if item.symbol()]
        return f"{renderer.type()} {classes}"
    classes = [(label, colour.name()) for label, colour in renderer.legendSymbologyItems()]
    return f"{renderer.type()} {renderer.usesBands()} {classes}"


class _Styler(core.QgsProcessingLayerPostProcessorInterface):
    waiting: ClassVar[list[_Styler]] = []
    """Python must hold each one until QGIS has called it."""

    def __init__(self, style: Style) -> None:
        super().__init__()
        self._style = style
        self.waiting.append(self)

    def postProcessLayer(self, layer: Any, context: Any, feedback: Any) -> None:
        """A result that was in the project before keeps a style that the user has changed."""
        if layer.customProperty(_OWN_STYLE) in (None, _summary(layer)):
            self._style(layer)
            layer.setCustomProperty(_OWN_STYLE, _summary(layer))
            layer.triggerRepaint()
        if self in self.waiting:
            self.waiting.remove(self)


def _add_overviews(dataset: Any, path: str, feedback: QgsProcessingFeedback) -> None:
    """Beside the file, which is finished and must not be changed."""
    side = max(dataset.RasterXSize, dataset.RasterYSize)
    if side > _OVERVIEWS_FROM and not dataset.GetRasterBand(1).GetOverviewCount():
        factors = [2**power for power in range(2, 24) if side >> power >= 256]
        with gdal.config_option("COMPRESS_OVERVIEW", "DEFLATE"), gdal.quiet_errors():
            failed = dataset.BuildOverviews(
                "AVERAGE", factors, lambda *_: not feedback.isCanceled()
            )
        if failed:
            dataset.Close()
            Path(f"{path}.ovr").unlink(missing_ok=True)


def _scene_name(file: str | None, layer_names: Mapping[str, str]) -> str | None:
    """Return the name of the scene with this file name. Processing's OUTPUT.tif says nothing."""
    for source, name in layer_names.items():
        if name and os.path.basename(source) == file:
            return name
    return None if file in (None, "OUTPUT.tif") else Path(file or "").stem


def present(
    source: str,
    layer_names: Mapping[str, str],
    context: QgsProcessingContext,
    feedback: QgsProcessingFeedback,
) -> None:
    """Prepare one of the context's layers to load. The slow parts are done here, off the window."""
    details = context.layerToLoadOnCompletionDetails(source)
    with gdal.ExceptionMgr(False):
        if not split_layer(source)[0].lower().endswith((".tif", ".tiff")):
            details.setPostProcessor(_Styler(feature_style(source)))
            return
        with gdal.Open(source) as dataset:
            _add_overviews(dataset, source, feedback)
        with gdal.Open(source) as dataset:
            style = raster_style(dataset)
            scene = _scene_name(dataset.GetMetadataItem("TERRASIGMA_SCENE"), layer_names)
            if dataset.GetMetadataItem("TERRASIGMA_ROLE") == MEAN.name:
                details.layerSortKey = 1  # The map lies on top of its uncertainty.
    if (
        scene and not details.forceName
    ):  # A saved file gives its own name, if the user prefers that.
        details.name, details.forceName = f"{details.name} ({scene})", is_temporary(source)
    details.setPostProcessor(_Styler(style))
