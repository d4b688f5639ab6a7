"""A raster's legend names its band "height mean", where QGIS would print "Band 1: mean (Gray)"."""

from __future__ import annotations

from typing import Any

from qgis import core, utils
from qgis.PyQt.QtCore import QObject

_HEADINGS = "terrasigma/headings"
"""A layer's property: the headings that were last put into its legend."""

_BEGIN_WITH_BANDS = ("singlebandpseudocolor", "singlebandgray", "paletted", "multibandcolor")


def name_bands(layer: Any) -> None:
    """Head the legend with the names of the bands that are shown. The user's own headings stay."""
    node = layer.project() and layer.project().layerTreeRoot().findLayer(layer)
    renderer, legends = layer.renderer(), core.QgsMapLayerLegendUtils
    if node is None or renderer is None or not layer.isValid():
        return
    bands = renderer.usesBands() if renderer.type() in _BEGIN_WITH_BANDS else []
    headings = [layer.dataProvider().bandDescription(band) for band in bands]
    headings += [""] * (3 - len(headings))  # An empty heading brings QGIS's own back.
    former = layer.customProperty(_HEADINGS) or [""] * 3
    for index, heading in enumerate(headings):
        if legends.legendNodeUserLabel(node, index) in ("", former[index]):
            legends.setLegendNodeUserLabel(node, index, heading)
    layer.setCustomProperty(_HEADINGS, headings)
    iface: Any = utils.iface
    if iface is not None:
        iface.layerTreeView().layerTreeModel().refreshLayerLegend(node)


class HeadingKeeper(QObject):
    """Changes those headings when the user shows another band, also in a project opened later."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        project: Any = core.QgsProject.instance()
        project.layersAdded.connect(self._watch)
        self._watch(list(project.mapLayers().values()))

    def _watch(self, layers: list[Any]) -> None:
        for layer in layers:
            if isinstance(layer, core.QgsRasterLayer):
                layer.rendererChanged.connect(self._follow)

    def _follow(self) -> None:
        if (layer := self.sender()).customProperty(_HEADINGS):
            name_bands(layer)
