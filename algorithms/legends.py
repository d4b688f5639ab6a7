"""Put the names of bands into a raster's legend.

The legend then reads "height mean", where QGIS would print "Band 1: mean (Gray)".
"""

from __future__ import annotations

from typing import Any

from qgis import core, utils
from qgis.PyQt.QtCore import QObject

_HEADINGS = "terrasigma/headings"
"""The layer property that holds the headings that were last put into the layer's legend."""

_MOST_HEADINGS = 3
"""A legend shows at most three bands: red, green and blue."""

_BAND_RENDERERS = ("singlebandpseudocolor", "singlebandgray", "paletted", "multibandcolor")
"""The renderers whose legend begins with a heading for each band that is shown."""


def name_bands(layer: Any) -> None:
    """Use the names of the shown bands as the legend's headings, but keep any that the user set."""
    node = layer.project() and layer.project().layerTreeRoot().findLayer(layer)
    renderer = layer.renderer()
    legend_utils = core.QgsMapLayerLegendUtils
    if node is None or renderer is None or not layer.isValid():
        return
    bands = renderer.usesBands() if renderer.type() in _BAND_RENDERERS else []
    headings = [layer.dataProvider().bandDescription(band) for band in bands]
    headings += [""] * (_MOST_HEADINGS - len(headings))  # An empty heading restores QGIS's own.
    previous = layer.customProperty(_HEADINGS) or [""] * _MOST_HEADINGS
    for index, heading in enumerate(headings):
        if legend_utils.legendNodeUserLabel(node, index) in ("", previous[index]):
            legend_utils.setLegendNodeUserLabel(node, index, heading)
    layer.setCustomProperty(_HEADINGS, headings)
    iface: Any = utils.iface
    if iface is not None:
        iface.layerTreeView().layerTreeModel().refreshLayerLegend(node)


class HeadingKeeper(QObject):
    """Updates the headings that `name_bands` set, when the user shows another band.

    It watches all raster layers, so this also works in a project that is opened later.
    """

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        project: Any = core.QgsProject.instance()
        project.layersAdded.connect(self._watch)
        self._watch(list(project.mapLayers().values()))

    def _watch(self, layers: list[Any]) -> None:
        for layer in layers:
            if isinstance(layer, core.QgsRasterLayer):
                layer.rendererChanged.connect(self._update_headings)

    def _update_headings(self) -> None:
        if (layer := self.sender()).customProperty(_HEADINGS):
            name_bands(layer)
