"""Read a table or a vector layer into memory."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from ....jobs.errors import Refusal
from ....jobs.kinds import join_layer
from ....jobs.tags import ROW_FIELD
from ...support.arrays import Floats, Geometries
from ...support.names import layer_name
from .encodings import BYTE_FOR_BYTE, decoded_table, lacks_encoding
from .fields import find_field, numbers
from .footers import find_footers
from .nested import flattened
from .paths import for_pyogrio
from .sheets import SUFFIXES, read_sheet

_UNDEFINED_CRS = re.compile(r'(?i)\w+\["Undefined[ _]')
"""Matches the placeholders that a GeoPackage has for a layer without a CRS."""


@dataclass(frozen=True)
class Table:
    """A table in memory. If it is a vector layer, it also has a geometry for each row."""

    name: str
    """What messages call the table."""
    source: str
    """The file that the table was read from, with the layer's name if the file can have several."""
    columns: pa.Table
    geometries: Geometries | None = None
    crs: CRS | None = None
    decimal_mark: str | None = None
    """The table's decimal mark, if it is known. It helps to read numbers from columns of text."""

    def __len__(self) -> int:
        return int(self.columns.num_rows) if self.geometries is None else len(self.geometries)

    def field(self, name: str) -> str:
        """Return a field's name as the table spells it. A missing field is refused."""
        return find_field(name, self.columns.column_names, self.name)

    def numbers(self, name: str) -> Floats:
        """Return a field's values as float64, with NaN for missing values."""
        return numbers(self.columns[self.field(name)], name, self.name, self.decimal_mark)


def read_table(source: str, expected: Sequence[str] = (), date: str | None = None) -> Table:
    """Read a table or a vector layer. Rows of totals and notes are left out.

    `source` is a path, followed by `|layername=…` if the file has several layers. The `expected`
    fields help to find the header of a CSV file or a spreadsheet. The `date` field helps to tell
    records from totals.
    """
    path, _, option = source.partition("|")
    layer = option.removeprefix("layername=") or None
    if not os.path.exists(path):
        raise Refusal(f"{path} does not exist; check the name and the folder.")
    name = layer_name(source)
    try:
        if path.lower().endswith(SUFFIXES):
            columns, mark = read_sheet(path, layer, expected, date)
            return Table(name, path, columns, decimal_mark=mark)
        table = _read_layer(path, layer, name)
    except (DataSourceError, DataLayerError, OSError, UnicodeError) as error:
        raise Refusal(
            f"{source} cannot be opened as a table or a vector layer ({error}); "
            "save it as a GeoPackage or as CSV."
        ) from error
    if table.geometries is not None and not date:
        return table
    # The layer may be a sheet that QGIS has saved, footer and all.
    is_record = ~find_footers(table.columns, name, expected, date)
    if is_record.all():
        return table
    geometries = None if table.geometries is None else table.geometries[is_record]
    return replace(table, columns=table.columns.filter(is_record), geometries=geometries)


def _read_layer(path: str, layer: str | None, name: str) -> Table:
    """Read one layer of a file with GDAL. `name` is what messages call it."""
    file = for_pyogrio(path)
    layers = [row[0] for row in pyogrio.list_layers(file) if row[0] != "layer_styles"]
    if layer is None and len(layers) > 1:
        raise Refusal(
            f"{file.name} has several layers ({', '.join(layers)}); "
            f"name one, as in {file.name}|layername={layers[0]}."
        )
    layer = layer or next(iter(layers), None)
    info = pyogrio.read_info(file, layer=layer)
    # A GeoPackage's row ids are read as a field, because users join tables by them.
    has_ids = info["fid_column"] not in ("", None, ROW_FIELD)
    encoding = BYTE_FOR_BYTE if lacks_encoding(file, info) else None
    meta, columns = pyogrio.read_arrow(file, layer=layer, return_fids=has_ids, encoding=encoding)
    geometries = None
    if meta["geometry_type"] is not None:
        geometry_column = meta["geometry_name"] or "wkb_geometry"
        wkb = np.array(columns[geometry_column].to_pylist(), object)
        columns = columns.drop_columns(geometry_column)
        try:
            geometries = shapely.from_wkb(wkb, on_invalid="fix")
        except NotImplementedError:  # The layer has arcs. Only GDAL can make them straight lines.
            geometries = shapely.from_wkb(pyogrio.raw.read(file, layer=layer, columns=[])[2], "fix")
    columns = flattened(decoded_table(columns) if encoding else columns)
    has_crs = meta["crs"] and not _UNDEFINED_CRS.match(meta["crs"])
    crs = CRS.from_user_input(meta["crs"]) if has_crs else None
    return Table(name, join_layer(path, layer or ""), columns, geometries, crs)
