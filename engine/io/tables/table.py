"""Read a table or a vector layer into memory."""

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
from .paths import for_pyogrio
from .sheets import SUFFIXES, read_sheet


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


def read_table(source: str, expected: Sequence[str] = ()) -> Table:
    """Read a table or a vector layer.

    `source` is a path, followed by `|layername=…` if the file has several layers. The `expected`
    fields help to find the header of a CSV file or a spreadsheet.
    """
    path, _, option = source.partition("|")
    name = os.path.basename(path)
    layer = option.removeprefix("layername=") or None
    if not os.path.exists(path):
        raise Refusal(f"{path} does not exist; check the name and the folder.")
    display_name = layer_name(source)
    try:
        if path.lower().endswith(SUFFIXES):
            columns, mark = read_sheet(path, layer, expected)
            return Table(display_name, path, columns, decimal_mark=mark)
        file = for_pyogrio(path)
        layers = [row[0] for row in pyogrio.list_layers(file) if row[0] != "layer_styles"]
        if layer is None and len(layers) > 1:
            raise Refusal(
                f"{name} has several layers ({', '.join(layers)}); "
                f"name one, as in {name}|layername={layers[0]}."
            )
        layer = layer or next(iter(layers), None)
        # A GeoPackage's row ids are read as a field, because users join tables by them.
        has_ids = pyogrio.read_info(file, layer=layer)["fid_column"] not in ("", None, ROW_FIELD)
        meta, columns = pyogrio.read_arrow(file, layer=layer, return_fids=has_ids)
    except (DataSourceError, DataLayerError, OSError) as error:
        raise Refusal(
            f"{source} cannot be opened as a table or a vector layer ({error}); "
            "save it as a GeoPackage or as CSV."
        ) from error
    source = join_layer(path, layer or "")
    if meta["geometry_type"] is None:
        return Table(display_name, source, columns)
    geometry_column = meta["geometry_name"] or "wkb_geometry"
    wkb = np.array(columns[geometry_column].to_pylist(), object)
    try:
        geometries = shapely.from_wkb(wkb, on_invalid="fix")
    except NotImplementedError:  # The layer has arcs. Only GDAL can turn them into straight lines.
        geometries = shapely.from_wkb(pyogrio.raw.read(file, layer=layer, columns=[])[2], "fix")
    crs = CRS.from_user_input(meta["crs"]) if meta["crs"] else None
    return Table(display_name, source, columns.drop_columns(geometry_column), geometries, crs)
