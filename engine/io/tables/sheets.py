"""CSV files and spreadsheets: find the header, drop empty rows, and tell numbers from text."""

from __future__ import annotations

import csv
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyogrio

from ....jobs.errors import Refusal
from ...support.names import distinct
from ...support.threads import cores
from .fields import MISSING, field_key

_SPREADSHEETS = (".xlsx", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *_SPREADSHEETS)
_HEAD = 60
"""The header is looked for in this many rows."""

Rows = Sequence[Sequence[str]]


def _header(rows: Rows, expected: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How well the best row does as a header, and which it is: the first that is as full as any."""
    keys = set(map(field_key, expected))
    merits = [
        (len(keys & set(map(field_key, row))), sum(bool(cell.strip()) for cell in row))
        for row in rows
    ]
    best = max(merits, default=(0, 0))
    if not best[0]:  # a header may leave a column unnamed
        return best, next((i for i, merit in enumerate(merits) if merit[1] >= 0.75 * best[1]), 0)
    return best, merits.index(best)


def _read_text(path: str, expected: Sequence[str]) -> tuple[Sequence[str], list[Any], str | None]:
    name = os.path.basename(path)
    with open(path, encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, _HEAD))
    options = []
    for separator in ",;\t|":
        rows = [next(csv.reader([line], delimiter=separator), []) for line in lines]
        (found, _), index = _header(rows, expected)
        agreeing = Counter(map(len, rows[index:]))[len(rows[index])] if rows else 0
        options.append(
            ((found, agreeing * (len(rows[index]) - 1) if rows else 0), separator, index, rows)
        )
    _, separator, index, rows = max(options, key=lambda option: option[0])
    if not any(map(any, rows)):
        raise Refusal(f"{name} is empty; give a table with a header and rows.")
    numbered, ragged = [str(i) for i in range(len(rows[index]))], []

    def skip(row: Any) -> str:
        if row.text.strip(f' \t"{separator}'):
            ragged.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(skip_rows=index + 1, column_names=numbered),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=skip
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.string())),
    )
    if ragged:
        raise Refusal(
            f"A row of {name} has {ragged[0].actual_columns} values where the header has "
            f"{len(numbered)}: {ragged[0].text[:80]!r}. Correct or remove it."
        )
    return rows[index], table.columns, separator


def _read_spreadsheet(
    path: str, sheet: str | None, expected: Sequence[str]
) -> tuple[Sequence[str], list[Any], str | None]:
    """Without a name, the sheet whose header fits best."""
    options = []
    for layer in [sheet] if sheet else pyogrio.list_layers(path)[:, 0]:
        _, table = pyogrio.read_arrow(path, layer=layer, HEADERS="DISABLE", FIELD_TYPES="STRING")
        columns = [column.cast(pa.string()).fill_null("") for column in table.columns]
        rows = list(zip(*(column[:_HEAD].to_pylist() for column in columns), strict=True))
        if rows:
            merit, index = _header(rows, expected)
            options.append(
                (merit[0], layer, rows[index], [column[index + 1 :] for column in columns])
            )
    best = [option for option in options if option[0] == max(o[0] for o in options)]
    if len(best) != 1:
        name = os.path.basename(path)
        if not best:
            raise Refusal(f"{name} is empty; give a table with a header and rows.")
        raise Refusal(
            f"{name} has several sheets that fit ({', '.join(option[1] for option in best)}); "
            f"name one, as in {name}|layername={best[0][1]}."
        )
    return best[0][2], best[0][3], None


def _any(column: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _typed(column: Any, mark: str | None) -> Any:
    """Numbers where all of it plainly is numbers. Codes with leading zeros stay text."""
    text = pc.utf8_trim_whitespace(column)
    blank = pa.array(
        {form for word in MISSING for form in (word, word.upper(), word.title(), "NaN")}
    )
    text = pc.if_else(pc.is_in(text, blank), None, text)
    if _any(text, r"^0\w") or (mark == "," and _any(text, r"\.")):
        return column
    if mark == ",":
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
    """The table, and its decimal mark if it shows one."""
    try:
        if path.lower().endswith(_SPREADSHEETS):
            header, columns, separator = _read_spreadsheet(path, sheet, expected)
        else:
            header, columns, separator = _read_text(path, expected)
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
    if not pc.all(rows := reduce(pc.or_, filled)).as_py():
        table = table.filter(rows)
    # A mark before three digits may be grouping thousands, so only the others tell.
    shown = [
        mark
        for mark in ".,"
        if any(
            _any(c[:5000], rf"^\s*[-+]?(0\{mark}\d+|\d+\{mark}(\d\d?|\d{{4,}}))\s*$")
            for c in columns
        )
    ]
    mark = "." if separator is None else shown[0] if len(shown) == 1 else None
    with ThreadPoolExecutor(cores()) as pool:
        typed = list(pool.map(lambda column: _typed(column, mark), table.columns))
    return pa.table(typed, table.column_names), mark
