"""Turn fields of lists and objects, as GeoJSON has them, into text that every table can hold."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa


def flattened(table: pa.Table) -> pa.Table:
    """Return the table with each list or object written as JSON."""
    return pa.table(list(map(_flattened_column, table.columns)), table.column_names)


def _flattened_column(column: Any) -> Any:
    if isinstance(column.type, pa.BaseExtensionType):  # GDAL marks some texts as JSON.
        column = column.cast(column.type.storage_type)
    if not pa.types.is_nested(column.type):
        return column
    texts = [
        None if value is None else json.dumps(value, ensure_ascii=False, default=str)
        for value in column.to_pylist()
    ]
    return pa.array(texts, pa.string())
