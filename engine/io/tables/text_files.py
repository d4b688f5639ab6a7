"""Split a text file, such as CSV, into its cells. The separator is detected."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ....jobs.errors import Refusal
from .cells import HEADER_SEARCH_ROWS, Cells, Rows, find_header
from .encodings import decoded


def _split_lines(lines: Sequence[str], separator: str) -> Rows:
    return [next(csv.reader([line], delimiter=separator), []) for line in lines]


def _separator_score(rows: Rows, expected: Sequence[str]) -> tuple[int, int]:
    """Return a score for a separator, from the rows that it gives. A higher score is better.

    The number of expected fields in the header counts first. A tie is decided by the number of
    separators in the rows that have as many cells as the header.
    """
    if not rows:
        return 0, 0
    header_index, expected_count = find_header(rows, expected)
    width = len(rows[header_index])
    rows_of_that_width = sum(len(row) == width for row in rows[header_index:])
    return expected_count, rows_of_that_width * (width - 1)


def read_text(path: str, expected: Sequence[str]) -> Cells:
    """Read a text file. The `expected` fields help to find its separator and its header."""
    file = Path(path)
    content = decoded(file.read_bytes()).encode()
    lines = list(islice(io.TextIOWrapper(io.BytesIO(content), "utf-8"), HEADER_SEARCH_ROWS))
    if any("\0" in line for line in lines):
        raise Refusal(f"{file.name} is not a text file; save the table as CSV or as XLSX.")
    splits = {separator: _split_lines(lines, separator) for separator in ",;\t|"}
    separator = max(splits, key=lambda candidate: _separator_score(splits[candidate], expected))
    rows = splits[separator]
    if not any(map(any, rows)):
        raise Refusal(f"{file.name} is empty; give a table with a header and rows.")
    header_index, _ = find_header(rows, expected)
    return _cells_below(rows[header_index], header_index + 1, content, separator)


def _cells_below(
    header: Sequence[str], skipped_lines: int, content: bytes, separator: str
) -> Cells:
    """Parse the lines that follow the first `skipped_lines`.

    Arrow's threads must never hold a Python object, such as a function or bytes. They may let go of
    it while Python shuts down, which aborts the process. So Arrow gets its own copy of the content,
    and calls the function for ragged rows only in this thread.
    """
    copy = pa.BufferOutputStream()
    copy.write(content)
    copy.write(b"\n\n")  # Arrow refuses a file in which nothing follows the header.
    buffer = copy.getvalue()
    column_ids = [str(i) for i in range(len(header))]
    ragged: dict[int, Sequence[str]] = {}

    def record(row: Any) -> str:
        ragged[row.number - skipped_lines - 1] = _split_lines([row.text], separator)[0]
        return "skip"

    def parse(handler: Any) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(buffer),
            pyarrow.csv.ReadOptions(
                skip_rows=skipped_lines, column_names=column_ids, use_threads=handler is None
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=handler
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(column_ids, pa.string())),
        )

    try:
        return Cells(header, parse(None).columns)
    except pa.ArrowInvalid:
        return Cells(header, _with_ragged_rows(parse(record), ragged).columns, ragged)


def _with_ragged_rows(table: pa.Table, ragged: dict[int, Sequence[str]]) -> pa.Table:
    """Put the ragged rows back in their places, cut or filled up to the table's width."""
    columns = [
        pa.array([row[i] if i < len(row) else "" for row in ragged.values()], pa.string())
        for i in range(table.num_columns)
    ]
    joined = pa.concat_tables([table, pa.table(columns, table.column_names)])
    places = np.r_[np.delete(np.arange(len(joined)), list(ragged)), list(ragged)]
    return joined.take(np.argsort(places))
