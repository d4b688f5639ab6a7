"""Results that read at a glance: a name, a perceptual ramp with a robust stretch, and units."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Callable, ClassVar

from osgeo import gdal
from qgis import core
from qgis.core import Qgis, QgsProcessingContext, QgsProcessingFeedback
from qgis.PyQt.QtGui import QColor

from .feature_styles import style_features
from .layers import is_temporary

_VALUES = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725")  # viridis
_UNCERTAINTY = ("#fcfdbf", "#fe9f6d", "#de4968", "#8c2981", "#3b0f70", "#000004")  # magma, reversed
_PROBABILITY = ("#f7fbff", "#c6dbef", "#6baed6", "#2171b5", "#08306b")
_APPLICABILITY = ("#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b")
_FIXED = {"exceedance": (_PROBABILITY, 0.0, 1.0), "applicability": (_APPLICABILITY, 0.0, 2.0)}

_OVERVIEWS_FROM = 2048
"""Rasters with a longer side get overviews."""


class _Styler(core.QgsProcessingLayerPostProcessorInterface):
    waiting: ClassVar[list[_Styler]] = []
    """Python must hold each one until QGIS has called it."""

    def __init__(self, style: Callable[[Any], None]) -> None:
        super().__init__()
        self._style = style
        self.waiting.append(self)

    def postProcessLayer(self, layer: Any, context: Any, feedback: Any) -> None:
        self._style(layer)
        if self in self.waiting:
            self.waiting.remove(self)


def ramp(colours: tuple[str, ...]) -> core.QgsGradientColorRamp:
    last = len(colours) - 1
    stops = [core.QgsGradientStop(i / last, QColor(colours[i])) for i in range(1, last)]
    return core.QgsGradientColorRamp(QColor(colours[0]), QColor(colours[-1]), False, stops)


def _paint(layer: Any, colours: tuple[str, ...], low: float, high: float, units: str) -> None:
    renderer = core.QgsSingleBandPseudoColorRenderer(layer.dataProvider(), 1)
    renderer.setClassificationMin(low)
    renderer.setClassificationMax(high)
    shader = core.QgsColorRampShader(
        low, high, ramp(colours), Qgis.ShaderInterpolationMethod.Linear
    )
    shader.classifyColorRamp(len(colours))
    legend, numbers = core.QgsColorRampLegendNodeSettings(), core.QgsBasicNumericFormat()
    numbers.setNumberDecimalPlaces(max(0, 2 - math.floor(math.log10(high - low))))
    legend.setNumericFormat(numbers)
    legend.setSuffix(f" {units}" if units else "")
    shader.setLegendSettings(legend)
    function = core.QgsRasterShader()
    function.setRasterShaderFunction(shader)
    renderer.setShader(function)
    layer.setRenderer(renderer)


def _stretch(path: str) -> tuple[float, float]:
    """The 2nd and 98th percentile of a sample; more, where nearly all of it is one value."""
    with gdal.Open(path) as dataset:
        size = min(400, dataset.RasterXSize), min(400, dataset.RasterYSize)
        data = dataset.GetRasterBand(1).ReadRaster(buf_xsize=size[0], buf_ysize=size[1])
    values = sorted(filter(math.isfinite, memoryview(data).cast("f"))) or [0.0]
    low, high = values[len(values) // 50], values[-1 - len(values) // 50]
    if low == high:
        low, high = values[0], values[-1]
    return low, high if high > low else low + max(1, abs(low))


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


def present(path: str, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> None:
    """Prepare a result that is going to be loaded. The slow parts are done here, off the window."""
    details = context.layerToLoadOnCompletionDetails(path)
    if not path.lower().endswith((".tif", ".tiff")):
        details.setPostProcessor(_Styler(lambda layer: style_features(layer, ramp(_VALUES))))
        return
    with gdal.ExceptionMgr(False):
        with gdal.Open(path) as dataset:
            role, scene = (
                dataset.GetMetadataItem(f"TERRASIGMA_{tag}") for tag in ("ROLE", "SCENE")
            )
            units = dataset.GetRasterBand(1).GetUnitType()
            _add_overviews(dataset, path, feedback)
        if role is None:
            return
        colours: tuple[str, ...] = _VALUES if role in ("mean", "quantiles") else _UNCERTAINTY
        colours, low, high = _FIXED.get(role) or (colours, *_stretch(path))
    if is_temporary(path) and scene not in (None, "OUTPUT.tif") and not details.forceName:
        details.name, details.forceName = f"{details.name} ({Path(scene).stem})", True
    details.setPostProcessor(_Styler(lambda layer: _paint(layer, colours, low, high, units)))
