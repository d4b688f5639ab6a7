"""Find a table's field by its name, and read its numbers, however people have written them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ....jobs.errors import Refusal
from ...support.arrays import Floats
from ...support.names import listed

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?", "."])
"""The texts that stand for a missing value, in lower case."""

_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:{}\d{{3}})+"
"""The pattern of an integer such as 1,234,567. `format` fills in the thousands separator."""

NODATA_MAGNITUDE = 3e38
"""A value this large, near the limit of float32, counts as missing."""


def field_key(name: str) -> str:
    """Return a name for comparison: in lower case, without spaces, dots, dashes or underscores."""
    return re.sub(r"[\s_.\-\ufeff]+", "", name).casefold()


def matching_fields(name: str, fields: Sequence[str]) -> list[str]:
    """Return the field that has exactly this name, or else those that have its `field_key`.

    QGIS shows a letter of Windows-1252 as the replacement character, so that stands for any letter.
    """
    if name in fields:
        return [name]
    pattern = re.escape(field_key(name)).replace("\ufffd", r"(?:[^\x00-\x7f]+|ss)")
    return [field for field in fields if re.fullmatch(pattern, field_key(field))]


def find_field(name: str, fields: Sequence[str], table: str) -> str:
    """Return the only one of the `matching_fields`. The table is refused if there is none."""
    similar = matching_fields(name, fields)
    if len(similar) == 1:
        return similar[0]
    if similar:
        raise Refusal(f"{name} could be any of {', '.join(similar)} in {table}; spell it exactly.")
    raise Refusal(f"{table} has no field {name}; it has {listed(fields)}.")


def _decimal_mark(texts: Sequence[str], field: str, table: str, usual: str | None) -> str:
    """Return the decimal mark of a column of numbers: a point or a comma.

    The column's own values decide, unless every mark in them could be a thousands separator, as in
    1,234. Then the table's `usual` mark is taken.
    """
    decimal_marks = set()
    ambiguous = None
    for text in texts:
        if marks := re.findall("[.,]", text):
            if len(marks) > 1 and len(set(marks)) == 1:
                # A mark that repeats separates thousands, so the other one marks decimals.
                decimal_marks.add("," if marks[0] == "." else ".")
            elif re.fullmatch(_GROUPED.format("[.,]"), text) and len(marks) == 1:
                ambiguous = text
            else:
                decimal_marks.add(marks[-1])
    if len(decimal_marks) > 1:
        raise Refusal(f"{field} in {table} has both decimal points and commas; use one of them.")
    if decimal_marks:
        return decimal_marks.pop()
    if ambiguous and "," in ambiguous and usual is None:
        raise Refusal(
            f"{field} in {table} has values such as {ambiguous}, where the comma may mark decimals "
            "or thousands; write them with a decimal point and no thousands separator."
        )
    return usual or "."


def _parse_numbers(texts: list[str], field: str, table: str, usual_mark: str | None) -> Floats:
    """Return the number that each text stands for, with NaN for missing values."""
    # Remove spaces and apostrophes between thousands, and replace the typographic minus sign.
    cleaned = {
        text: re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", text).replace("−", "-")
        for text in set(texts)
        if text.casefold() not in MISSING
    }
    mark = _decimal_mark(sorted(cleaned.values()), field, table, usual_mark)
    thousands = "," if mark == "." else "."
    parsed = {}
    for text, number in cleaned.items():
        if re.fullmatch(_GROUPED.format(re.escape(thousands)) + rf"(?:\{mark}\d*)?", number):
            number = number.replace(thousands, "")
        # `float` could accept a misplaced separator or an underscore. A "?" makes it fail.
        number = number.replace(thousands, "?").replace("_", "?")
        try:
            parsed[text] = float(number.replace(mark, "."))
        except ValueError:
            raise Refusal(
                f"{field} in {table} holds text, such as {text[:40]!r} in row "
                f"{texts.index(text) + 1}; choose a field of numbers, or correct that value."
            ) from None
    return np.array([parsed.get(text, np.nan) for text in texts])


def texts_of(column: Any) -> list[str]:
    """Return an Arrow column's values as texts, without spaces around them. A null gives ""."""
    return ["" if value is None else str(value).strip() for value in column.to_pylist()]


def holds_words(column: Any) -> bool:
    """Return whether most of a column's different values are words, and not numbers."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return False
    if pa.types.is_boolean(column.type) or pa.types.is_null(column.type):
        return False
    texts = [text for text in texts_of(column.unique()) if text.casefold() not in MISSING]
    is_number = [bool(re.fullmatch(r"[-+−]?[\d\s.,'’]+([eE][-+]?\d+)?", text)) for text in texts]
    return 2 * sum(is_number) < len(texts)


def numbers(column: Any, field: str, table: str, usual_mark: str | None = None) -> Floats:
    """Return an Arrow column as float64, with NaN for missing values.

    `field` and `table` are names for messages. `usual_mark` is the table's decimal mark.
    """
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        values = column.cast(pa.float64(), safe=False).to_numpy()
    else:
        values = _parse_numbers(texts_of(column), field, table, usual_mark)
    return np.where(np.abs(values) < NODATA_MAGNITUDE, values, np.nan)
