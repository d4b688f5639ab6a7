"""A table or a vector layer, in memory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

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
from .fields import find_field, numbers
from .sheets import SUFFIXES, read_sheet


@dataclass(frozen=True)
class Table:
    name: str
    source: str
    """The file that it was read from, with the layer's name if the file can have several."""
    columns: pa.Table
    geometries: Geometries | None = None
    crs: CRS | None = None
    decimal_mark: str | None = None
    """What the table's other columns use, for those that are still text."""

    def __len__(self) -> int:
        return int(self.columns.num_rows) if self.geometries is None else len(self.geometries)

    def field(self, name: str) -> str:
        return find_field(name, self.columns.column_names, self.name)

    def numbers(self, name: str) -> Floats:
        return numbers(self.columns[self.field(name)], name, self.name, self.decimal_mark)


def read_table(source: str, expected: Sequence[str] = ()) -> Table:
    """`source` is a path, followed by `|layername=…` if the file has several layers.

    The `expected` fields help to find the header of a sheet.
    """
    path, _, option = source.partition("|")
    name, layer = os.path.basename(path), option.removeprefix("layername=") or None
    if not os.path.exists(path):
        raise Refusal(f"{path} does not exist; check the name and the folder.")
    shown = layer_name(source)
    try:
        if path.lower().endswith(SUFFIXES):
            columns, mark = read_sheet(path, layer, expected)
            return Table(shown, path, columns, decimal_mark=mark)
        layers = [row[0] for row in pyogrio.list_layers(path) if row[0] != "layer_styles"]
        if layer is None and len(layers) > 1:
            raise Refusal(
                f"{name} has several layers ({', '.join(layers)}); "
                f"name one, as in {name}|layername={layers[0]}."
            )
        layer = layer or next(iter(layers), None)
        # A GeoPackage's row ids are a field to its users, who join tables by them.
        has_ids = pyogrio.read_info(path, layer=layer)["fid_column"] not in ("", None, ROW_FIELD)
        meta, columns = pyogrio.read_arrow(path, layer=layer, return_fids=has_ids)
    except (DataSourceError, DataLayerError, OSError) as error:
        raise Refusal(
            f"{source} cannot be opened as a table or a vector layer ({error}); "
            "save it as a GeoPackage or as CSV."
        ) from error
    source = join_layer(path, layer or "")
    if meta["geometry_type"] is None:
        return Table(shown, source, columns)
    column = meta["geometry_name"] or "wkb_geometry"
    shapes = np.array(columns[column].to_pylist(), object)
    try:
        geometries = shapely.from_wkb(shapes, on_invalid="fix")
    except NotImplementedError:  # arcs, which only GDAL can straighten
        geometries = shapely.from_wkb(pyogrio.raw.read(path, layer=layer, columns=[])[2], "fix")
    crs = CRS.from_user_input(meta["crs"]) if meta["crs"] else None
    return Table(shown, source, columns.drop_columns(column), geometries, crs)
