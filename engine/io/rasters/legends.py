"""What a raster says about its classes: whether it has any, their names and their colours."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element

import msgspec
import numpy as np
import rasterio.shutil
from defusedxml.ElementTree import fromstring
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile

from ....jobs.tags import CATEGORICAL_TAG, CLASSES_TAG
from ....models.format.card import MapClass
from ..legends import Legend, legend_in_columns

_TEXT_TYPE = "2"
"""GDAL's number for a field of text in an attribute table."""


def _description(dataset: Any) -> Element | None:
    """Return GDAL's description of a single band of whole numbers, and None for any other raster.

    rasterio cannot read class names or attribute tables, but GDAL copies them into a VRT.
    """
    if dataset.count > 1 or dataset.driver == "MEM" or np.dtype(dataset.dtypes[0]).kind == "f":
        return None
    with MemoryFile(ext=".vrt") as description:
        rasterio.shutil.copy(dataset, description.name, driver="VRT")
        band: Element | None = fromstring(description.read().decode(errors="replace")).find(
            "VRTRasterBand"
        )
    return band


def holds_classes(dataset: Any, band: int = 1) -> bool:
    """Return whether a band is marked so, or has a colour table, class names or a table of them."""
    tags = dataset.tags(band)
    if CATEGORICAL_TAG in tags or "flag_meanings" in tags:
        return True
    if dataset.colorinterp[band - 1] == ColorInterp.palette:
        return True
    if (description := _description(dataset)) is None:
        return False
    if os.path.exists(f"{dataset.name}.vat.dbf"):  # This is ArcGIS's attribute table.
        return True
    types = description.iterfind("GDALRasterAttributeTable[@tableType='thematic']/FieldDefn/Type")
    has_names = description.find("CategoryNames") is not None
    return has_names or any(own.text == _TEXT_TYPE for own in types)


def _attribute_table(dataset: Any, description: Element) -> dict[str, list[Any]]:
    """Return the columns of a raster's attribute table, by their names."""
    if os.path.exists(path := f"{dataset.name}.vat.dbf"):
        from ..tables.table import read_table

        columns: dict[str, list[Any]] = read_table(path).columns.to_pydict()
        return columns
    fields = description.iterfind("GDALRasterAttributeTable/FieldDefn/Name")
    rows = description.findall("GDALRasterAttributeTable/Row")
    # A table without a field of values has a row for each value, from 0 on.
    columns = {"row": list(range(len(rows)))}
    for index, field in enumerate(fields):
        columns[field.text or ""] = [row[index].text for row in rows]
    return columns


def legend_of(dataset: Any) -> Legend:
    """Return the names and the colours that a raster's first band gives its values."""
    legend = Legend()
    with suppress(msgspec.MsgspecError, KeyError):
        for own in msgspec.json.decode(dataset.tags()[CLASSES_TAG], type=list[MapClass]):
            legend.add(own.code, own.name, own.colour)
        return legend
    if (description := _description(dataset)) is not None:
        legend = legend_in_columns(_attribute_table(dataset, description))
        for code, category in enumerate(description.iterfind("CategoryNames/Category")):
            legend.add(code, category.text, None)
    tags = dataset.tags(1)
    values = tags.get("flag_values", "").strip("{}[] ").replace(",", " ").split()
    for value, meaning in zip(values, tags.get("flag_meanings", "").split(), strict=False):
        legend.add(value, meaning.replace("_", " "), None)
    if dataset.colorinterp[0] == ColorInterp.palette:
        for code, colour in dataset.colormap(1).items():
            legend.add(code, None, "#{:02x}{:02x}{:02x}".format(*colour))
    return legend
