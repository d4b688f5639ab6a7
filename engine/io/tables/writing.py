"""Write a table with further fields, as a GeoPackage or as CSV."""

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

from ....jobs.kinds import split_layer
from ...support.arrays import Geometries
from ...support.feedback import Feedback
from ...support.names import distinct
from ..outputs import Outputs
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


class TableOutput:
    """Where a job's table goes: into a CSV file, or into one layer of a GeoPackage."""

    def __init__(self, destination: str, outputs: Outputs, feedback: Feedback) -> None:
        self._destination, self._feedback = destination, feedback
        is_csv = split_layer(destination)[0].lower().endswith(".csv")
        self._staged = outputs.stage(destination) if is_csv else outputs.stage_layer(destination)

    @property
    def source(self) -> str:
        """What opens the table, once the job has ended."""
        return self._destination if isinstance(self._staged, Path) else self._staged.source

    def write(self, table: Table, added: Mapping[str, Any], tags: Mapping[str, str | None]) -> None:
        """Write the table with the `added` fields, in which NaN becomes null.

        A field whose name is taken gets a number after it. Only a GeoPackage keeps the `tags`.
        """
        own = table.columns.column_names
        names = distinct(list(added), own)
        for wanted, name in zip(added, names, strict=True):
            if wanted != name:
                self._feedback.warning(
                    f"{table.name} already has a field {wanted}, so the new one is {name}."
                )
        columns = [*table.columns.columns, *(pa.array(v, from_pandas=True) for v in added.values())]
        if isinstance(self._staged, Path):
            header = _as_text(pa.array(own + names)).to_pylist()
            pyarrow.csv.write_csv(pa.table(list(map(_as_text, columns)), header), self._staged)
        else:
            whole = replace(table, columns=pa.table(columns, own + names))
            known = {key: value for key, value in tags.items() if value}
            self._staged.write(partial(_write_layer, whole, known))


def _write_layer(table: Table, tags: dict[str, str], path: Path, layer: str) -> None:
    """Write one layer of a GeoPackage, in place of any that has its name."""
    columns, names = table.columns.columns, table.columns.column_names
    row_id, shape = distinct(["fid", "geom"], names)
    if "fid" in names and _can_number_rows(table.columns["fid"]):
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
                layer=layer,
                driver="GPKG",
                layer_options={"FID": row_id, "GEOMETRY_NAME": shape, "OVERWRITE": "YES"},
                layer_metadata=tags or None,
                dataset_options={"VERSION": "1.3"},
                **spatial,
            )
    except (DataSourceError, DataLayerError) as error:
        raise OSError(errno.EIO, str(error)) from error
