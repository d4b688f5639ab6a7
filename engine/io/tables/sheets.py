"""CSV files and spreadsheets: drop empty rows and footers, and tell numbers from text."""

from __future__ import annotations

import csv
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio

from ....jobs.errors import Refusal
from ...support.names import distinct
from ...support.threads import cores
from .cells import HEADER_SEARCH_ROWS, Cells, find_header
from .fields import MISSING
from .footers import find_footers
from .paths import for_pyogrio
from .text_files import read_text

_SPREADSHEETS = (".xlsx", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *_SPREADSHEETS)

_DECIMAL_SEARCH_ROWS = 5000
"""The decimal mark is looked for in this many rows."""


class _Sheet(NamedTuple):
    """One sheet of a spreadsheet."""

    name: str
    expected_count: int
    """How many of the expected fields the header has."""
    cells: Cells


def _read_spreadsheet(path: str, sheet_name: str | None, expected: Sequence[str]) -> Cells:
    """Return the cells of one sheet of a spreadsheet.

    If no sheet is named, the one whose header has the most `expected` fields is read.
    """
    file = for_pyogrio(path)
    layers = [sheet_name] if sheet_name else pyogrio.list_layers(file)[:, 0]
    sheets = []
    for layer in layers:
        _, table = pyogrio.read_arrow(file, layer=layer, HEADERS="DISABLE", FIELD_TYPES="STRING")
        columns = [column.cast(pa.string()).fill_null("") for column in table.columns]
        tops = [column[:HEADER_SEARCH_ROWS].to_pylist() for column in columns]
        rows = list(zip(*tops, strict=True))
        if rows:
            header_index, expected_count = find_header(rows, expected)
            below_header = [column[header_index + 1 :] for column in columns]
            sheets.append(_Sheet(layer, expected_count, Cells(rows[header_index], below_header)))
    name = os.path.basename(path)
    if not sheets:
        raise Refusal(f"{name} is empty; give a table with a header and rows.")
    most_expected = max(sheet.expected_count for sheet in sheets)
    best = [sheet for sheet in sheets if sheet.expected_count == most_expected]
    if len(best) > 1:
        raise Refusal(
            f"{name} has several sheets that fit ({', '.join(sheet.name for sheet in best)}); "
            f"name one, as in {name}|layername={best[0].name}."
        )
    return best[0].cells


def _any_match(column: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _detect_decimal_mark(columns: Sequence[Any]) -> str | None:
    """Return the decimal mark that the columns use, or None if they show neither or both."""
    marks = []
    for mark in ".,":
        # A mark before exactly three digits may separate thousands, so it counts only after a 0.
        pattern = rf"^\s*[-+]?(0\{mark}\d+|\d+\{mark}(\d\d?|\d{{4,}}))\s*$"
        if any(_any_match(column[:_DECIMAL_SEARCH_ROWS], pattern) for column in columns):
            marks.append(mark)
    return marks[0] if len(marks) == 1 else None


def _convert_if_numeric(column: Any, decimal_mark: str | None) -> Any:
    """Return a column of text as numbers if all its values are plain numbers, or else unchanged.

    Codes with leading zeros stay text.
    """
    text = pc.utf8_trim_whitespace(column)
    missing = pa.array(
        {form for word in MISSING for form in (word, word.upper(), word.title(), "NaN")}
    )
    text = pc.if_else(pc.is_in(text, missing), None, text)
    if _any_match(text, r"^0\w") or (decimal_mark == "," and _any_match(text, r"\.")):
        return column
    if decimal_mark == ",":
        text = pc.replace_substring(text, ",", ".")
    for kind in (pa.int64(), pa.float64()):
        try:
            return text.cast(kind)
        except pa.ArrowInvalid:
            continue
    return column


def _records(cells: Cells, path: str, expected: Sequence[str], date: str | None) -> pa.Table:
    """Return the cells as a table of text, without empty columns, empty rows and footers."""
    name, header, columns = os.path.basename(path), cells.header, cells.columns
    filled = [pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in columns]
    kept = [i for i, field in enumerate(header) if field.strip() or pc.any(filled[i]).as_py()]
    fields = [header[i].strip() or f"field_{i + 1}" for i in kept]
    for field in expected:
        if fields.count(field) > 1:
            raise Refusal(f"{path} has two columns called {field}; rename one.")
    table = pa.table([columns[i] for i in kept], distinct(fields))
    is_record = np.array(reduce(pc.or_, filled), bool)
    if not is_record.all():
        table = table.filter(is_record)
    is_footer = find_footers(table, name, expected, date)
    is_record[is_record] = ~is_footer
    for index, row in cells.ragged.items():
        if is_record[index]:
            raise Refusal(
                f"A row of {name} has {len(row)} values where the header has {len(header)}: "
                f"{', '.join(row)[:80]!r}. Correct or remove it."
            )
    return table.filter(~is_footer) if is_footer.any() else table


def read_sheet(
    path: str, sheet: str | None, expected: Sequence[str], date: str | None
) -> tuple[pa.Table, str | None]:
    """Read a CSV file or a spreadsheet. Return the table, and its decimal mark if that is clear.

    The `expected` fields help to find the header, the separator and the sheet. The `date` field
    helps to tell records from footers.
    """
    is_spreadsheet = path.lower().endswith(_SPREADSHEETS)
    try:
        cells = (
            _read_spreadsheet(path, sheet, expected)
            if is_spreadsheet
            else read_text(path, expected)
        )
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        raise Refusal(
            f"{path} cannot be read as a table ({error}); save it as CSV or as XLSX."
        ) from error
    table = _records(cells, path, expected, date)
    mark = "." if is_spreadsheet else _detect_decimal_mark(table.columns)
    with ThreadPoolExecutor(cores()) as pool:
        converted = list(pool.map(lambda column: _convert_if_numeric(column, mark), table.columns))
    return pa.table(converted, table.column_names), mark
