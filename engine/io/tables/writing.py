"""Write a table with added fields, as a GeoPackage, as CSV or as XLSX."""

from __future__ import annotations

import errno
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from ....jobs.errors import Refusal
from ....jobs.kinds import split_layer
from ...support.arrays import Geometries
from ...support.feedback import Feedback
from ...support.names import distinct
from ..outputs import Outputs
from .paths import for_pyogrio
from .table import Table

_TYPE_NAMES = {0: "Point", 1: "LineString", 3: "Polygon", 4: "MultiPoint", 6: "MultiPolygon"}
"""GDAL's name for each of shapely's geometry type ids."""

_MOST_SHEET_ROWS = 1_048_575

_NO_GEOMETRY = -1
_POLYGON = 3
_MULTIPOLYGON = 6


def _escape_formulas(column: Any) -> Any:
    """Return the column with an apostrophe before each text that looks like a formula.

    Without the apostrophe, a spreadsheet program would run the formula.
    """
    if not pa.types.is_string(column.type) and not pa.types.is_large_string(column.type):
        return column
    column = column.cast(pa.string())
    formula = pc.match_substring_regex(column, r"^\s*([=@]|[-+].*[^\d.,eE+\- ])")
    return pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column)


def _without_bytes(column: Any) -> Any:
    """Return the column in a form that a sheet can hold. Bytes are written in hexadecimal."""
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        texts = [None if value is None else value.hex() for value in column.to_pylist()]
        return pa.array(texts, pa.string())
    return column


def _write_workbook(table: pa.Table, path: Path) -> None:
    """Write an XLSX file. Its cells of text are marked as text, so none is run as a formula."""
    if len(table) > _MOST_SHEET_ROWS:
        raise Refusal(f"{path.name} cannot hold {len(table):,} rows; write a GeoPackage or CSV.")
    try:
        pyogrio.write_arrow(table, for_pyogrio(path), layer="results", driver="XLSX")
    except (DataSourceError, DataLayerError) as error:
        raise OSError(errno.EIO, str(error)) from error


def _can_be_row_ids(column: Any) -> bool:
    """Return whether the column can serve as the row ids of a GeoPackage.

    A GeoPackage is read in the order of its row ids, so they must be increasing positive integers.
    """
    if column.type != pa.int64() or column.null_count:
        return False
    return bool((np.diff(column.to_numpy(), prepend=0) > 0).all())


def _unify_geometry_type(geometries: Geometries) -> tuple[str, Geometries]:
    """Return the name of the layer's geometry type, and the geometries to write.

    QGIS shows a layer as one only if it has one geometry type. So where polygons and multipolygons
    are mixed, all become multipolygons. Any other mixture has the type "Unknown".
    """
    type_ids = shapely.get_type_id(geometries)
    types = set(type_ids.tolist()) - {_NO_GEOMETRY}
    if types == {_POLYGON, _MULTIPOLYGON}:
        is_polygon = type_ids == _POLYGON
        geometries = geometries.copy()
        geometries[is_polygon] = shapely.multipolygons(geometries[is_polygon][:, None])
        types = {_MULTIPOLYGON}
    if len(types) != 1 or min(types) not in _TYPE_NAMES:
        return "Unknown", geometries
    type_name = _TYPE_NAMES[min(types)]
    if shapely.has_z(geometries).any():
        type_name += " Z"
    return type_name, geometries


class TableOutput:
    """Where a job's table goes: into a CSV or XLSX file, or into one layer of a GeoPackage."""

    def __init__(self, destination: str, outputs: Outputs, feedback: Feedback) -> None:
        self._destination, self._feedback = destination, feedback
        is_sheet = split_layer(destination)[0].lower().endswith((".csv", ".xlsx"))
        self._staged = outputs.stage(destination) if is_sheet else outputs.stage_layer(destination)
        if not isinstance(self._staged, Path):
            for_pyogrio(self._staged.file)  # This refuses a bad path before the work starts.

    @property
    def source(self) -> str:
        """The source that opens the written table, once the job has ended."""
        return self._destination if isinstance(self._staged, Path) else self._staged.source

    def write(self, table: Table, added: Mapping[str, Any], tags: Mapping[str, str | None]) -> None:
        """Write the table with the `added` fields, in which NaN becomes null.

        A field whose name is taken gets a number after it. Only a GeoPackage keeps the `tags`.
        """
        old_names = table.columns.column_names
        new_names = distinct(list(added), old_names)
        for wanted, name in zip(added, new_names, strict=True):
            if wanted != name:
                self._feedback.warning(
                    f"{table.name} already has a field {wanted}, so the new one is {name}."
                )
        names = old_names + new_names
        new_columns = [pa.array(values, from_pandas=True) for values in added.values()]
        columns = [*table.columns.columns, *new_columns]
        if isinstance(self._staged, Path) and self._destination.lower().endswith(".xlsx"):
            _write_workbook(pa.table(list(map(_without_bytes, columns)), names), self._staged)
        elif isinstance(self._staged, Path):
            header = _escape_formulas(pa.array(names)).to_pylist()
            pyarrow.csv.write_csv(
                pa.table([_escape_formulas(_without_bytes(own)) for own in columns], header),
                self._staged,
            )
        else:
            extended = replace(table, columns=pa.table(columns, names))
            filled_tags = {key: value for key, value in tags.items() if value}
            self._staged.write(partial(_write_layer, extended, filled_tags))


def _write_layer(table: Table, tags: dict[str, str], path: Path, layer: str) -> None:
    """Write one layer of a GeoPackage, in place of any that has its name."""
    columns, names = table.columns.columns, table.columns.column_names
    id_field, geometry_field = distinct(["fid", "geom"], names)
    if "fid" in names and _can_be_row_ids(table.columns["fid"]):
        id_field = "fid"
    spatial: dict[str, Any] = {}
    if table.geometries is not None:
        geometry_type, geometries = _unify_geometry_type(table.geometries)
        columns.append(
            pa.array(shapely.to_wkb(geometries, output_dimension=3, flavor="iso"), pa.binary())
        )
        names.append(geometry_field)
        crs = table.crs and table.crs.to_wkt()
        spatial = {"geometry_name": geometry_field, "geometry_type": geometry_type, "crs": crs}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_arrow(
                pa.table(columns, names),
                path,
                layer=layer,
                driver="GPKG",
                layer_options={
                    "FID": id_field,
                    "GEOMETRY_NAME": geometry_field,
                    "OVERWRITE": "YES",
                },
                layer_metadata=tags or None,
                dataset_options={"VERSION": "1.3"},
                **spatial,
            )
    except (DataSourceError, DataLayerError) as error:
        raise OSError(errno.EIO, str(error)) from error
