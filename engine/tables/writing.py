"""Write a table with further fields, as a GeoPackage or as CSV."""

from __future__ import annotations

import errno
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from ..feedback import Feedback
from ..names import distinct
from .table import Table

_TYPES = {0: "Point", 3: "Polygon", 4: "MultiPoint", 6: "MultiPolygon"}


def _as_text(column: Any) -> Any:
    """A spreadsheet would run text that looks like a formula, unless an apostrophe leads it."""
    if not pa.types.is_string(column.type) and not pa.types.is_large_string(column.type):
        return column
    column = column.cast(pa.string())
    formula = pc.match_substring_regex(column, r"^\s*([=@]|[-+].*[^\d.,eE+\- ])")
    return pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column)


def write_table(path: Path, table: Table, added: Mapping[str, Any], feedback: Feedback) -> None:
    """NaN in the `added` fields becomes null. A field whose name is taken gets a number after it."""
    own = table.columns.column_names
    names = distinct(list(added), own)
    for wanted, name in zip(added, names, strict=True):
        if wanted != name:
            feedback.warning(
                f"{table.name} already has a field {wanted}, so the new one is {name}."
            )
    columns = [*table.columns.columns, *(pa.array(v, from_pandas=True) for v in added.values())]
    names = own + names
    if path.suffix.lower() == ".csv":
        header = _as_text(pa.array(names)).to_pylist()
        pyarrow.csv.write_csv(pa.table(list(map(_as_text, columns)), header), path)
        return
    row_id, shape = distinct(["fid", "geom"], names)
    spatial: dict[str, Any] = {}
    if table.geometries is not None:
        kinds = set(shapely.get_type_id(table.geometries).tolist()) - {-1}
        # QGIS needs one kind to show the layer as one, so single parts join the multiple ones.
        kind = (
            _TYPES.get(max(kinds), "Unknown")
            if kinds and (len(kinds) == 1 or kinds == {3, 6})
            else "Unknown"
        )
        geometries = shapely.force_2d(table.geometries)
        if kinds == {3, 6}:
            single = shapely.get_type_id(geometries) == 3
            geometries[single] = shapely.multipolygons(geometries[single][:, None])
        columns, names = (
            [*columns, pa.array(shapely.to_wkb(geometries), pa.binary())],
            [*names, shape],
        )
        spatial = {
            "geometry_name": shape,
            "geometry_type": kind,
            "crs": table.crs and table.crs.to_wkt(),
        }
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_arrow(
                pa.table(columns, names),
                path,
                layer=re.sub(r"^gpkg|\W", "_", path.stem),
                driver="GPKG",
                layer_options={"FID": row_id, "GEOMETRY_NAME": shape},
                dataset_options={"VERSION": "1.3"},
                **spatial,
            )
    except (DataSourceError, DataLayerError) as error:
        raise OSError(errno.EIO, str(error)) from error
