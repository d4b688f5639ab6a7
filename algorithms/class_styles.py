"""Legends of classes: read from the style that the user gave a layer, and given to a class map."""

from __future__ import annotations

import json
from functools import partial
from typing import Any, Callable

from qgis import core
from qgis.PyQt.QtGui import QColor

from ..jobs.limits import MAX_CODE
from ..jobs.tags import CLASSES_TAG
from .legends import name_bands

_MOST_ENTRIES = 256
"""A paletted style with more entries shows a quantity value by value, and not classes."""


def _colour_and_name(entry: Any) -> tuple[str, str]:
    """Return the colour of a palette's entry, and its label unless that only repeats its value."""
    label = entry.label.strip()
    return entry.color.name(), "" if label == f"{entry.value:g}" else label


def styled_classes(layer: Any) -> tuple[int, str] | None:
    """Return the band that a paletted style shows, and its classes as the text of `CLASSES_TAG`.

    The result is None for any other style, and for one that says no more than the file does.
    """
    renderer = layer.renderer()
    if renderer is None or renderer.type() != "paletted":
        return None
    [band], entries = renderer.usesBands(), renderer.classes()
    are_codes = all(own.value % 1 == 0 and 0 <= own.value <= MAX_CODE for own in entries)
    if not are_codes or len(entries) > _MOST_ENTRIES:
        return None
    in_file = {own.value: _colour_and_name(own) for own in layer.dataProvider().colorTable(band)}
    in_style = {own.value: _colour_and_name(own) for own in entries}
    if in_style.items() <= in_file.items():
        return None
    classes = [
        {"code": int(code), "name": name or f"class {code:.0f}", "colour": colour}
        for code, (colour, name) in in_style.items()
    ]
    return band, json.dumps(classes)


def categories_of(layer: Any, field: str) -> list[tuple[Any, str, str]]:
    """Return the code, the name and the colour of each category, if a layer is styled by this field."""
    renderer = layer.renderer()
    if renderer is None or renderer.type() != "categorizedSymbol":
        return []
    if renderer.classAttribute().strip('"').casefold() != field.casefold():
        return []
    rows: list[tuple[Any, str, str]] = []
    for category in renderer.categories():
        value, colour = str(category.value()), category.symbol().color().name()
        if value.removesuffix(".0").isdecimal():
            rows.append((value, category.label() if category.label() != value else "", colour))
        elif isinstance(category.value(), str) and value:
            rows.append(("", value, colour))
    return rows


def _paint_classes(layer: Any, classes: list[dict[str, Any]]) -> None:
    entries = [
        core.QgsPalettedRasterRenderer.Class(own["code"], QColor(own["colour"]), own["name"])
        for own in classes
    ]
    layer.setRenderer(core.QgsPalettedRasterRenderer(layer.dataProvider(), 1, entries))
    name_bands(layer)


def class_style(dataset: Any) -> Callable[[Any], None]:
    """Return the style of a class map. QGIS's own would list all 256 entries of its colour table."""
    return partial(_paint_classes, classes=json.loads(dataset.GetMetadataItem(CLASSES_TAG)))
