"""CSV files and spreadsheets: find the header, drop empty rows, and tell numbers from text."""

from __future__ import annotations

import csv
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyogrio

from ....jobs.errors import Refusal
from ...support.names import distinct
from ...support.threads import cores
from .fields import MISSING, field_key
from .paths import for_pyogrio

_SPREADSHEETS = (".xlsx", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *_SPREADSHEETS)
_HEADER_SEARCH_ROWS = 60
"""The header is looked for in this many rows at the top of a sheet."""

_DECIMAL_SEARCH_ROWS = 5000
"""The decimal mark is looked for in this many rows."""

Rows = Sequence[Sequence[str]]


class _Sheet(NamedTuple):
    """One sheet of a spreadsheet, split into its header and the columns below it."""

    name: str
    expected_count: int
    """How many of the expected fields the header has."""
    header: Sequence[str]
    columns: list[Any]


def _find_header(rows: Rows, expected: Sequence[str]) -> tuple[int, int]:
    """Return the index of the header row, and how many of the `expected` fields it has.

    The header is the row with the most expected fields, and among those the first with the most
    filled cells. If no row has an expected field, it is the first row that is nearly as full as
    the fullest.
    """
    keys = set(map(field_key, expected))
    scores = [
        (len(keys & set(map(field_key, row))), sum(bool(cell.strip()) for cell in row))
        for row in rows
    ]
    best = max(scores, default=(0, 0))
    expected_count, most_filled = best
    if expected_count:
        return scores.index(best), expected_count
    # A header may leave a column unnamed, so it need not be the fullest row.
    nearly_full = (i for i, (_, filled) in enumerate(scores) if filled >= 0.75 * most_filled)
    return next(nearly_full, 0), 0


def _split_lines(lines: Sequence[str], separator: str) -> Rows:
    return [next(csv.reader([line], delimiter=separator), []) for line in lines]


def _separator_score(rows: Rows, expected: Sequence[str]) -> tuple[int, int]:
    """Return a score for a separator, from the rows that it gives. A higher score is better.

    The number of expected fields in the header counts first. A tie is decided by the number of
    separators in the rows that have as many cells as the header.
    """
    if not rows:
        return 0, 0
    header_index, expected_count = _find_header(rows, expected)
    width = len(rows[header_index])
    rows_of_that_width = sum(len(row) == width for row in rows[header_index:])
    return expected_count, rows_of_that_width * (width - 1)


def _read_text(path: str, expected: Sequence[str]) -> tuple[Sequence[str], list[Any]]:
    """Return the header and the columns of a text file, such as CSV. The separator is detected."""
    name = os.path.basename(path)
    with open(path, encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, _HEADER_SEARCH_ROWS))
    splits = {separator: _split_lines(lines, separator) for separator in ",;\t|"}
    separator = max(splits, key=lambda candidate: _separator_score(splits[candidate], expected))
    rows = splits[separator]
    if not any(map(any, rows)):
        raise Refusal(f"{name} is empty; give a table with a header and rows.")
    header_index, _ = _find_header(rows, expected)
    header = rows[header_index]
    column_ids = [str(i) for i in range(len(header))]
    ragged = []

    def skip_ragged(row: Any) -> str:
        """Skip a row that has the wrong number of values, and record it unless it is blank."""
        if row.text.strip(f' \t"{separator}'):
            ragged.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(skip_rows=header_index + 1, column_names=column_ids),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_ragged
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(column_ids, pa.string())),
    )
    if ragged:
        raise Refusal(
            f"A row of {name} has {ragged[0].actual_columns} values where the header has "
            f"{len(header)}: {ragged[0].text[:80]!r}. Correct or remove it."
        )
    return header, table.columns


def _read_spreadsheet(
    path: str, sheet_name: str | None, expected: Sequence[str]
) -> tuple[Sequence[str], list[Any]]:
    """Return the header and the columns of one sheet of a spreadsheet.

    If no sheet is named, the one whose header has the most `expected` fields is read.
    """
    file = for_pyogrio(path)
    layers = [sheet_name] if sheet_name else pyogrio.list_layers(file)[:, 0]
    sheets = []
    for layer in layers:
        _, table = pyogrio.read_arrow(file, layer=layer, HEADERS="DISABLE", FIELD_TYPES="STRING")
        columns = [column.cast(pa.string()).fill_null("") for column in table.columns]
        tops = [column[:_HEADER_SEARCH_ROWS].to_pylist() for column in columns]
        rows = list(zip(*tops, strict=True))
        if rows:
            header_index, expected_count = _find_header(rows, expected)
            below_header = [column[header_index + 1 :] for column in columns]
            sheets.append(_Sheet(layer, expected_count, rows[header_index], below_header))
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
    return best[0].header, best[0].columns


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


def read_sheet(
    path: str, sheet: str | None, expected: Sequence[str]
) -> tuple[pa.Table, str | None]:
    """Read a CSV file or a spreadsheet. Return the table, and its decimal mark if that is clear.

    The `expected` fields help to find the header, the separator and the sheet.
    """
    is_spreadsheet = path.lower().endswith(_SPREADSHEETS)
    try:
        if is_spreadsheet:
            header, columns = _read_spreadsheet(path, sheet, expected)
        else:
            header, columns = _read_text(path, expected)
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        raise Refusal(
            f"{path} cannot be read as a table of UTF-8 text ({error}); save it as CSV UTF-8."
        ) from error
    filled = [pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in columns]
    kept = [i for i, name in enumerate(header) if name.strip() or pc.any(filled[i]).as_py()]
    names = [header[i].strip() or f"field_{i + 1}" for i in kept]
    for name in expected:
        if names.count(name) > 1:
            raise Refusal(f"{path} has two columns called {name}; rename one.")
    table = pa.table([columns[i] for i in kept], distinct(names))
    row_is_filled = reduce(pc.or_, filled)
    if not pc.all(row_is_filled).as_py():
        table = table.filter(row_is_filled)
    mark = "." if is_spreadsheet else _detect_decimal_mark(columns)
    with ThreadPoolExecutor(cores()) as pool:
        converted = list(pool.map(lambda column: _convert_if_numeric(column, mark), table.columns))
    return pa.table(converted, table.column_names), mark
