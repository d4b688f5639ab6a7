"""Fields of tables, as people name and fill them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ....jobs.errors import Refusal
from ...support.arrays import Floats

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?", "."])

_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:{}\d{{3}})+"


def field_key(name: str) -> str:
    """A name without what is not meant: letter case, and spaces, dots, dashes or underscores."""
    return re.sub(r"[\s_.\-\ufeff]+", "", name).casefold()


def find_field(name: str, fields: Sequence[str], table: str) -> str:
    if name in fields:
        return name
    alike = [field for field in fields if field_key(field) == field_key(name)]
    if len(alike) == 1:
        return alike[0]
    shown = ", ".join([*fields[:30], *["…"] * (len(fields) > 30)])
    if alike:
        raise Refusal(f"{name} could be any of {', '.join(alike)} in {table}; spell it exactly.")
    raise Refusal(f"{table} has no field {name}; it has {shown or 'none'}.")


def _decimal_mark(texts: Sequence[str], field: str, table: str, usual: str | None) -> str:
    """The column's own values tell, unless every mark could be grouping thousands."""
    marks, doubtful = set(), None
    for text in texts:
        if found := re.findall("[.,]", text):
            if len(found) > 1 and len(set(found)) == 1:
                marks.add("," if found[0] == "." else ".")
            elif re.fullmatch(_GROUPED.format("[.,]"), text) and len(found) == 1:
                doubtful = text
            else:
                marks.add(found[-1])
    if len(marks) > 1:
        raise Refusal(f"{field} in {table} has both decimal points and commas; use one of them.")
    if not marks and doubtful and "," in doubtful and usual is None:
        raise Refusal(
            f"{field} in {table} has values such as {doubtful}, where the comma may mark decimals "
            "or thousands; write them with a decimal point and no grouping."
        )
    return marks.pop() if marks else usual or "."


def numbers(column: Any, field: str, table: str, usual_mark: str | None = None) -> Floats:
    """An Arrow column as float64, with NaN for missing. `usual_mark` is the table's decimal mark."""
    if any(
        test(column.type)
        for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    ):
        values = column.cast(pa.float64(), safe=False).to_numpy()
    else:
        texts = ["" if value is None else str(value).strip() for value in column.to_pylist()]
        distinct = {
            text: re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", text).replace("−", "-")
            for text in set(texts)
            if text.casefold() not in MISSING
        }
        mark = _decimal_mark(sorted(distinct.values()), field, table, usual_mark)
        group = "," if mark == "." else "."
        parsed = {}
        for text, plain in distinct.items():
            if re.fullmatch(_GROUPED.format(re.escape(group)) + rf"(?:\{mark}\d*)?", plain):
                plain = plain.replace(group, "")
            try:
                parsed[text] = float(plain.replace(group, "?").replace("_", "?").replace(mark, "."))
            except ValueError:
                raise Refusal(
                    f"{field} in {table} holds text, such as {text[:40]!r} in row "
                    f"{texts.index(text) + 1}; choose a field of numbers, or correct that value."
                ) from None
        values = np.array([parsed.get(text, np.nan) for text in texts])
    return np.where(np.abs(values) < 3e38, values, np.nan)
