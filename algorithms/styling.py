"""Prepare a result that QGIS is going to load: its name, its overviews and its style."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from osgeo import gdal
from qgis import core
from qgis.core import QgsProcessingContext, QgsProcessingFeedback

from ..jobs.kinds import split_layer
from ..jobs.roles import CLASSES, MEAN
from .feature_styles import feature_style
from .layers import is_temporary
from .loaded import update_loaded
from .raster_copies import add_overviews
from .raster_styles import Style, raster_style

_OWN_STYLE = "terrasigma/style"
"""The layer property that holds the summary of the style that TerraSigma gave the layer."""


def _style_summary(layer: Any) -> str:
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


def _apply(style: Style, layer: Any) -> None:
    opacity = layer.opacity()
    style(layer)
    layer.setOpacity(opacity)
    layer.setCustomProperty(_OWN_STYLE, _style_summary(layer))
    layer.triggerRepaint()


def _renew(style: Style, layer: Any) -> None:
    """Fit the style that an earlier run gave a layer to its new values. Keep a user's own style."""
    if layer.customProperty(_OWN_STYLE) == _style_summary(layer):
        _apply(style, layer)


class _Styler(core.QgsProcessingLayerPostProcessorInterface):
    """Applies a style to a result after QGIS has loaded it."""

    waiting: ClassVar[list[_Styler]] = []
    """The stylers that QGIS has not called yet. This list keeps Python from deleting them."""

    def __init__(self, style: Style) -> None:
        super().__init__()
        self._style = style
        self.waiting.append(self)

    def postProcessLayer(self, layer: Any, context: Any, feedback: Any) -> None:
        _apply(self._style, layer)
        if self in self.waiting:
            self.waiting.remove(self)


def _scene_name(file: str | None, layer_names: Mapping[str, str]) -> str | None:
    """Return the name to show for the scene with this file name, or None if there is none.

    That is its layer's name, or else the file name without its extension. Processing's OUTPUT.tif
    is not used, because it says nothing about the scene.
    """
    for source, name in layer_names.items():
        if name and os.path.basename(source) == file:
            return name
    return None if file in (None, "OUTPUT.tif") else Path(file or "").stem


def _prepare_raster(
    source: str, details: Any, layer_names: Mapping[str, str], feedback: QgsProcessingFeedback
) -> Style:
    """Give a raster its overviews, put its name and place into `details`, and return its style."""
    add_overviews(source, feedback.isCanceled)
    dataset = gdal.Open(source)
    style = raster_style(dataset)
    scene = _scene_name(dataset.GetMetadataItem("TERRASIGMA_SCENE"), layer_names)
    if dataset.GetMetadataItem("TERRASIGMA_ROLE") in (MEAN.name, CLASSES.name):
        details.layerSortKey = 1  # The map lies on top of its uncertainty.
    if scene and not details.forceName:
        details.name = f"{details.name} ({scene})"
        # The name is not forced for a saved file, since the user may prefer the file's name.
        details.forceName = is_temporary(source)
    return style


def present(
    source: str,
    details: QgsProcessingContext.LayerDetails,
    layer_names: Mapping[str, str],
    context: QgsProcessingContext,
    feedback: QgsProcessingFeedback,
) -> None:
    """Make `context` load a result with its name and style, unless the project shows it already.

    The slow work, such as reading pixels, is done here in the job's thread, so that the window does
    not freeze.
    """
    if split_layer(source)[0].lower().endswith((".tif", ".tiff")):
        style = _prepare_raster(source, details, layer_names, feedback)
    else:
        style = feature_style(source)
    if not update_loaded(source, partial(_renew, style), feedback):
        context.addLayerToLoadOnCompletion(source, details)
        context.layerToLoadOnCompletionDetails(source).setPostProcessor(_Styler(style))
