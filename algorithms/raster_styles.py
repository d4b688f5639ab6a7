"""Rasters that read at a glance: a perceptual ramp with a robust stretch, or true colour."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

from osgeo import gdal
from qgis import core
from qgis.core import Qgis
from qgis.PyQt.QtGui import QColor

from ..jobs.roles import ROLES
from .legends import name_bands

Style = Callable[[Any], None]
"""Styles a layer. It is quick, because it runs on the main thread."""

VALUES = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725")  # viridis
_UNCERTAINTY = ("#fcfdbf", "#fe9f6d", "#de4968", "#8c2981", "#3b0f70", "#000004")  # magma, reversed
_PROBABILITY = ("#f7fbff", "#c6dbef", "#6baed6", "#2171b5", "#08306b")
_APPLICABILITY = ("#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b")
_TRUE_COLOUR = {"Red": "red|b0?4", "Green": "green|b0?3", "Blue": "blue|b0?2"}


@dataclass(frozen=True)
class _Scale:
    colours: tuple[str, ...]
    low: float
    high: float
    signs: tuple[str, str] = ("≤ ", "≥ ")
    """What the legend puts before its ends, where values may lie beyond them."""


_FIXED_SCALES = {
    "probability": _Scale(_PROBABILITY, 0.0, 1.0, ("", "")),
    "applicability": _Scale(_APPLICABILITY, 0.0, 2.0, ("", "≥ ")),
}


def ramp(colours: tuple[str, ...]) -> core.QgsGradientColorRamp:
    last = len(colours) - 1
    stops = [core.QgsGradientStop(i / last, QColor(colours[i])) for i in range(1, last)]
    return core.QgsGradientColorRamp(QColor(colours[0]), QColor(colours[-1]), False, stops)


def _decimal_places(low: float, high: float) -> int:
    return max(0, 2 - math.floor(math.log10(high - low)))


def _stretch(band: Any) -> tuple[float, float]:
    """Return the 2nd and 98th percentile of a sample, or more where nearly all is one value."""
    size = {"buf_xsize": min(400, band.XSize), "buf_ysize": min(400, band.YSize)}
    data = band.ReadRaster(**size, buf_type=gdal.GDT_Float32)
    values = sorted(filter(math.isfinite, memoryview(data).cast("f"))) or [0.0]
    low, high = values[len(values) // 50], values[-1 - len(values) // 50]
    if low == high:
        low, high = values[0], values[-1]
    if low == high:
        high = low + max(1, abs(low))
    places = _decimal_places(low, high)
    return round(low, places), round(high, places)


def _legend_numbers(scale: _Scale) -> core.QgsNumericFormat:
    """An expression adds ≤ and ≥. Fixed labels would keep their numbers after a new stretch."""
    places = _decimal_places(scale.low, scale.high)
    half_step = 0.5 * 10**-places
    numbers = core.QgsExpressionBasedNumericFormat()
    numbers.setExpression(
        f"CASE WHEN abs(@value - {scale.low!r}) < {half_step:g} THEN '{scale.signs[0]}' "
        f"WHEN abs(@value - {scale.high!r}) < {half_step:g} THEN '{scale.signs[1]}' ELSE '' END "
        f"|| format_number(@value, {places}, trim_trailing_zeroes:=true)"
    )
    return numbers


def _paint_ramp(layer: Any, scale: _Scale, units: str) -> None:
    renderer = core.QgsSingleBandPseudoColorRenderer(layer.dataProvider(), 1)
    renderer.setClassificationMin(scale.low)
    renderer.setClassificationMax(scale.high)
    linear = Qgis.ShaderInterpolationMethod.Linear
    shader = core.QgsColorRampShader(scale.low, scale.high, ramp(scale.colours), linear)
    shader.classifyColorRamp(len(scale.colours))
    legend = core.QgsColorRampLegendNodeSettings()
    legend.setNumericFormat(_legend_numbers(scale))
    legend.setSuffix(f" {units}" if units else "")
    shader.setLegendSettings(legend)
    function = core.QgsRasterShader()
    function.setRasterShaderFunction(shader)
    renderer.setShader(function)
    layer.setRenderer(renderer)
    name_bands(layer)


def _paint_true_colour(layer: Any, bands: dict[str, tuple[int, float, float]]) -> None:
    """`bands` holds the number and the stretch of the red, the green and the blue band."""
    red, green, blue = (number for number, _, _ in bands.values())
    renderer = core.QgsMultiBandColorRenderer(layer.dataProvider(), red, green, blue)
    for colour, (number, low, high) in bands.items():
        stretch = core.QgsContrastEnhancement(layer.dataProvider().dataType(number))
        stretch.setContrastEnhancementAlgorithm(
            stretch.ContrastEnhancementAlgorithm.StretchToMinimumMaximum
        )
        stretch.setMinimumValue(low)
        stretch.setMaximumValue(high)
        getattr(renderer, f"set{colour}ContrastEnhancement")(stretch)
    layer.setRenderer(renderer)
    name_bands(layer)


def _true_colour(dataset: Any) -> Style | None:
    """Return the style of an image whose bands' names tell red, green and blue."""
    bands = [dataset.GetRasterBand(number + 1) for number in range(dataset.RasterCount)]
    found = {}
    for colour, pattern in _TRUE_COLOUR.items():
        named = [band for band in bands if re.fullmatch(pattern, band.GetDescription().lower())]
        if not named:
            return None
        found[colour] = named[0].GetBand(), *_stretch(named[0])
    return partial(_paint_true_colour, bands=found)


def raster_style(dataset: Any) -> Style:
    """Return the style for a GDAL dataset. This reads pixels."""
    role, band = ROLES.get(dataset.GetMetadataItem("TERRASIGMA_ROLE")), dataset.GetRasterBand(1)
    if role is None:
        return _true_colour(dataset) or name_bands
    colours = VALUES if role.shows == "values" else _UNCERTAINTY
    scale = _FIXED_SCALES.get(role.shows) or _Scale(colours, *_stretch(band))
    return partial(_paint_ramp, scale=scale, units=band.GetUnitType())
