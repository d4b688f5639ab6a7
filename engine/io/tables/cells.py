"""The cells of a CSV file or a spreadsheet, as text, and the search for their header."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .fields import field_key

HEADER_SEARCH_ROWS = 60
"""The header is looked for in this many rows at the top of a sheet."""

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Cells:
    """A header, and the columns of text below it."""

    header: Sequence[str]
    columns: list[Any]
    ragged: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """The cells of each row that has more or fewer than the header, by the row's index.

    In the columns, such a row is cut or filled up to the header's width.
    """


def find_header(rows: Rows, expected: Sequence[str]) -> tuple[int, int]:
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
