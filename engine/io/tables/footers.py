"""Find the rows of a table that are not records: totals, averages, and notes under the table.

A record has a key, which is its date or else its coordinates. So a station that is called
"Total" is a record, because it has a date.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....jobs.errors import Refusal
from ...support.arrays import Mask
from ..assumptions import current_assumptions
from .coordinates import degree_pairs, map_pairs
from .dates import is_date
from .fields import MISSING, matching_fields, numbers

_SUMS = r"(sub)?tota(l|ls|le|al|ux)|sum|summe|summa|suma|somm[ae]|soma|(ins)?gesamt\w*"
_MEANS = r"mean|average|avg|mittel(wert)?|durchschnitt|moyenne|promedio|m[eé]dia|gemiddelde"
_STATISTICS = r"median|min(imum)?|max(imum)?|count|sd|std|stdev|standard deviation"
_SUMMARY = rf"(?i)\b({_SUMS}|{_MEANS}|{_STATISTICS})\b"
"""Matches the label of a row that sums up other rows."""

_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'’ ]*([eE][-+]?\d+)?")

_MOST_FOOTER_ROWS = 60

_LEAST_TERMS = 3
"""With fewer values above it, a number may be their sum or their mean by chance."""


def find_footers(table: pa.Table, name: str, fields: Sequence[str], date: str | None) -> Mask:
    """Return a mask of the rows that are totals or notes, and tell the user about them.

    `name` is the table's name, `fields` are those that the job reads, and `date` is the date field.
    """
    search = _Search(table, fields, date)
    is_footer = search.is_labelled_summary.copy()
    for index in range(len(table) - 1, 0, -1)[:_MOST_FOOTER_ROWS]:
        if not is_footer[index] and not search.is_footer(index):
            break
        is_footer[index] = True
    if count := int(is_footer.sum()):
        example = ", ".join(filter(None, search.cells(int(is_footer.argmax())).values()))[:60]
        current_assumptions().say(
            f"Totals and notes in {name} are left out, such as {example!r}. Rows left out: {count}."
        )
    return is_footer


def _matches(column: Any, pattern: str) -> Mask:
    """Return which cells match the pattern. Only a column of text can have any."""
    if not pa.types.is_string(column.type):
        return np.zeros(len(column), bool)
    matches: Mask = pc.match_substring_regex(column, pattern).fill_null(False).to_numpy()
    return matches


def _count_numbers(cells: dict[str, str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells.values())


class _Search:
    """Judges the rows of one table."""

    def __init__(self, table: pa.Table, fields: Sequence[str], date: str | None) -> None:
        names = table.column_names
        dates = matching_fields(date, names) if date else []
        # A GeoPackage gives every row an id, even a note.
        self._table = table.select([i for i, name in enumerate(names) if name != "fid"])
        self._keys: Sequence[str] = dates[:1] or [*degree_pairs(names), *map_pairs(names), ()][0]
        self._is_key = is_date if dates else _NUMBER.fullmatch
        read = {found for field in fields for found in matching_fields(field, names)}
        self._value_fields = read - set(dates)
        self.is_labelled_summary = self._labelled_summaries()
        """Which rows have no key, and a label such as "Total" that no record has."""

    def _labelled_summaries(self) -> Mask:
        is_summary = np.zeros(len(self._table), bool)
        if not self._keys:
            return is_summary
        key = self._table[self._keys[0]]
        lacks_key = key.is_null().to_numpy() | _matches(key, r"^\D*$") | _matches(key, _SUMMARY)
        if lacks_key.any():
            rows = np.flatnonzero(lacks_key)
            for column in self._table.columns:
                cells = column.take(rows)
                if (is_label := _matches(cells, _SUMMARY)).any():
                    is_in_records = pc.is_in(cells, pc.unique(column.filter(~lacks_key)))
                    is_summary[rows] |= is_label & ~is_in_records.to_numpy()
        return is_summary

    def cells(self, index: int) -> dict[str, str]:
        """Return one row as text, by field."""
        [row] = self._table.slice(index, 1).to_pylist()
        return {field: "" if value is None else str(value).strip() for field, value in row.items()}

    def is_footer(self, index: int) -> bool:
        """Return whether a row that has no record below it is a total, a note or empty."""
        cells = self.cells(index)
        if not any(cells.values()):
            return True
        for label, statistic in (_SUMS, np.sum), (_MEANS, np.mean):
            has_label = any(re.search(rf"(?i)\b({label})\b", cell) for cell in cells.values())
            if has_label and self._equals(statistic, index):
                return True
        if not self._keys:
            return self._is_note(index) or ("" in cells.values() and self._equals(np.sum, index))
        if all(self._is_key(cells[key]) for key in self._keys):
            return False
        return self._is_note(index) or self._equals(np.sum, index) or self._equals(np.mean, index)

    def _is_note(self, index: int) -> bool:
        """Return whether a row begins with a text that no row above has, and has few numbers."""
        cells = self.cells(index)
        filled = {field: cell for field, cell in cells.items() if cell.casefold() not in MISSING}
        if not filled or 2 * _count_numbers(cells) >= max(1, _count_numbers(self.cells(0))):
            return False
        field, text = next(iter(filled.items()))
        if re.fullmatch(r"[-+]?\d[-\d\s.,/:]*", text):  # This is a number or a part of a date.
            return False
        if not self._keys and not re.search(r"[\s:*#=]|--", text):
            return False  # One word may be the name of a station that has no values.
        column = self._table[field]
        return pa.types.is_string(column.type) and pc.index(column, text).as_py() in (-1, index)

    def _equals(self, statistic: Any, index: int) -> bool:
        """Return whether each number in a row is this statistic of the records above it."""
        is_record = ~self.is_labelled_summary[:index]
        for column in self._table.columns:  # A row of sums may stand above a row of means.
            start = max(0, index - _MOST_FOOTER_ROWS)
            is_record[start:] &= ~_matches(column[start:index], rf"(?i)^\W*({_SUMS}|{_MEANS})\W*$")
        is_telling = False
        for field, cell in self.cells(index).items():
            if field not in self._value_fields or not _NUMBER.fullmatch(cell):
                continue
            try:
                values = numbers(self._table[field][: index + 1], field, "", ".")
            except Refusal:
                continue
            terms = values[:-1][is_record & ~np.isnan(values[:-1])]
            if not len(terms):
                continue
            rounding = 0.5 * 10.0 ** -len(re.sub(r"^[^.,]*[.,]?", "", cell))
            if not np.isclose(values[-1], statistic(terms), 1e-4, rounding):
                return False
            # Equal values have their mean by chance, and zeros their sum.
            telling = terms[terms != 0] if statistic is np.sum else np.unique(terms)
            is_telling |= len(telling) >= _LEAST_TERMS
        return is_telling
