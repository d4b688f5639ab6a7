"""Write a table with further fields, as a GeoPackage or as CSV."""

from __future__ import annotations

import errno
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from ..arrays import Geometries
from ..feedback import Feedback
from ..names import distinct
from .table import Table

_TYPES = {0: "Point", 1: "LineString", 3: "Polygon", 4: "MultiPoint", 6: "MultiPolygon"}


def _as_text(column: Any) -> Any:
    """A spreadsheet would run text that looks like a formula, unless an apostrophe leads it."""
    if not pa.types.is_string(column.type) and not pa.types.is_large_string(column.type):
        return column
    column = column.cast(pa.string())
    formula = pc.match_substring_regex(column, r"^\s*([=@]|[-+].*[^\d.,eE+\- ])")
    return pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column)


def _can_number_rows(column: Any) -> bool:
    """A GeoPackage is read in the order of its row ids, so they must rise."""
    if column.type != pa.int64() or column.null_count:
        return False
    return bool((np.diff(column.to_numpy(), prepend=0) > 0).all())


def _of_one_kind(geometries: Geometries) -> tuple[str, Geometries]:
    """QGIS needs one kind to show a layer as one, so single polygons join the multiple ones."""
    ids = shapely.get_type_id(geometries)
    kinds = set(ids.tolist()) - {-1}
    if kinds == {3, 6}:
        kinds, geometries = {6}, geometries.copy()
        geometries[ids == 3] = shapely.multipolygons(geometries[ids == 3][:, None])
    if len(kinds) != 1 or min(kinds) not in _TYPES:
        return "Unknown", geometries
    return _TYPES[min(kinds)] + " Z" * bool(shapely.has_z(geometries).any()), geometries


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
    if "fid" in own and _can_number_rows(table.columns["fid"]):
        row_id = "fid"
    spatial: dict[str, Any] = {}
    if table.geometries is not None:
        kind, geometries = _of_one_kind(table.geometries)
        columns.append(
            pa.array(shapely.to_wkb(geometries, output_dimension=3, flavor="iso"), pa.binary())
        )
        names.append(shape)
        crs = table.crs and table.crs.to_wkt()
        spatial = {"geometry_name": shape, "geometry_type": kind, "crs": crs}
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
