"""Styles for rasters.

A result gets a perceptually uniform colour ramp, with a stretch that ignores outliers. An image
with red, green and blue bands is shown in true colour.
"""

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
from .class_styles import class_style
from .legends import name_bands

Style = Callable[[Any], None]
"""A function that styles a layer. It must be quick, because it runs on the main thread."""

VALUES = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725")  # viridis
CHANGES = ("#8c510a", "#d8b365", "#f5f5f5", "#5ab4ac", "#01665e")  # from loss to gain
_UNCERTAINTY = ("#fcfdbf", "#fe9f6d", "#de4968", "#8c2981", "#3b0f70", "#000004")  # magma, reversed
_PROBABILITY = ("#f7fbff", "#c6dbef", "#6baed6", "#2171b5", "#08306b")
_APPLICABILITY = ("#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b")
_TRUE_COLOUR_BANDS = {"Red": "red|b0?4", "Green": "green|b0?3", "Blue": "blue|b0?2"}
"""For each colour, a pattern for the name of its band: the colour, or the band of Sentinel-2."""

_CHANGE_TAIL = 0.002
"""Real change is rare, so its stretch leaves out only this share. Otherwise it would show noise."""

_SAMPLE_SIDE = 400
"""A stretch is chosen from a sample of at most this many rows and columns."""


@dataclass(frozen=True)
class _Scale:
    """A colour ramp, and the values at its two ends."""

    colours: tuple[str, ...]
    low: float
    high: float
    signs: tuple[str, str] = ("≤ ", "≥ ")
    """The signs that the legend puts before `low` and `high`, if values may lie beyond them."""


_FIXED_SCALES = {
    "probability": _Scale(_PROBABILITY, 0.0, 1.0, ("", "")),
    "confidence": _Scale(_UNCERTAINTY[::-1], 0.0, 1.0, ("", "")),
    "applicability": _Scale(_APPLICABILITY, 0.0, 2.0, ("", "≥ ")),
}


def ramp(colours: tuple[str, ...]) -> core.QgsGradientColorRamp:
    """Return a gradient with these colours at even steps."""
    last = len(colours) - 1
    stops = [core.QgsGradientStop(i / last, QColor(colours[i])) for i in range(1, last)]
    return core.QgsGradientColorRamp(QColor(colours[0]), QColor(colours[-1]), False, stops)


def _decimal_places(low: float, high: float) -> int:
    """Return the number of decimal places that shows three digits of `high - low`."""
    return max(0, 2 - math.floor(math.log10(high - low)))


def _stretch(band: Any, tail: float = 0.02) -> tuple[float, float]:
    """Return the rounded ends of a sample of a band, without this share of it on each side.

    If they are equal, a wider range is returned.
    """
    size = {"buf_xsize": min(_SAMPLE_SIDE, band.XSize), "buf_ysize": min(_SAMPLE_SIDE, band.YSize)}
    data = band.ReadRaster(**size, buf_type=gdal.GDT_Float32)
    values = sorted(filter(math.isfinite, memoryview(data).cast("f"))) or [0.0]
    low, high = values[int(tail * len(values))], values[-1 - int(tail * len(values))]
    if low == high:
        low, high = values[0], values[-1]
    if low == high:
        high = low + max(1, abs(low))
    places = _decimal_places(low, high)
    return round(low, places), round(high, places)


def _legend_numbers(scale: _Scale) -> core.QgsNumericFormat:
    """Return the number format for a legend, which puts ≤ and ≥ before the two ends.

    It is an expression, because fixed labels would keep their numbers after a new stretch.
    """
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
    raster_shader = core.QgsRasterShader()
    raster_shader.setRasterShaderFunction(shader)
    renderer.setShader(raster_shader)
    layer.setRenderer(renderer)
    name_bands(layer)


def _paint_true_colour(layer: Any, bands: dict[str, tuple[int, float, float]]) -> None:
    """Show a layer in true colour.

    For Red, Green and Blue, `bands` holds the band's number and the two ends of its stretch.
    """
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
    """Return a true-colour style, or None unless bands are named as red, green and blue."""
    bands = [dataset.GetRasterBand(number + 1) for number in range(dataset.RasterCount)]
    colour_bands = {}
    for colour, pattern in _TRUE_COLOUR_BANDS.items():
        named = [band for band in bands if re.fullmatch(pattern, band.GetDescription().lower())]
        if not named:
            return None
        colour_bands[colour] = named[0].GetBand(), *_stretch(named[0])
    return partial(_paint_true_colour, bands=colour_bands)


def raster_style(dataset: Any) -> Style:
    """Return the style for a GDAL dataset. This reads pixels."""
    role = ROLES.get(dataset.GetMetadataItem("TERRASIGMA_ROLE"))
    band = dataset.GetRasterBand(1)
    if role is None:
        if dataset.RasterCount == 1 and band.DataType == gdal.GDT_Float32:
            scale = _Scale(VALUES, *_stretch(band))
            return partial(_paint_ramp, scale=scale, units=band.GetUnitType())
        return _true_colour(dataset) or name_bands
    if role.shows == "classes":
        return class_style(dataset)
    colours = VALUES if role.shows == "values" else _UNCERTAINTY
    scale = _FIXED_SCALES.get(role.shows) or _Scale(colours, *_stretch(band))
    if role.shows == "values" and dataset.GetMetadataItem("TERRASIGMA_BEFORE"):
        reach = max(abs(end) for end in _stretch(band, _CHANGE_TAIL))
        scale = _Scale(CHANGES, -reach, reach)
    return partial(_paint_ramp, scale=scale, units=band.GetUnitType())
