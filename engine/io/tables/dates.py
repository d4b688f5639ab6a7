"""Dates, in the spellings that people use."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from ....jobs.errors import Refusal
from .fields import MISSING

Dates = NDArray[np.datetime64]

_DAY_AND_MONTH = re.compile(r"(\d\d?)([./\- ])\s?(\d\d?)\2\s?(\d{4}|\d\d)(?!\d)")
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 2)


def _day_first(texts: Sequence[str], field: str, table: str) -> bool:
    """A day above 12 anywhere in the column tells; and dates with dots begin with the day."""
    found = [match for text in texts if (match := _DAY_AND_MONTH.match(text))]
    first, second = (any(int(match[part]) > 12 for match in found) for part in (1, 3))
    if first and second:
        raise Refusal(f"{field} in {table} has dates with the day first and with the month first.")
    unclear = next((m for m in found if m[2] != "." and int(m[1]) != int(m[3])), None)
    if unclear and not first and not second:
        raise Refusal(
            f"{field} in {table} has dates such as {unclear[0]}, where the day or the month may "
            "come first; write them as year-month-day."
        )
    return not second


def _parse(text: str, day_first: bool) -> datetime:
    if digits := re.fullmatch(r"(\d+)(\.0*)?", text):
        if len(digits[1]) not in (8, 10, 12, 14) or not 1700 < int(text[:4]) < 2300:
            raise ValueError(text)
        return datetime.strptime(digits[1].ljust(14, "0"), "%Y%m%d%H%M%S")
    swap = day_first and bool(_DAY_AND_MONTH.match(text))
    first, second = (parser.parse(text, default=default, dayfirst=swap) for default in _DEFAULTS)
    if first != second:  # a part of the date is lacking
        raise ValueError(text)
    return first.astimezone(UTC).replace(tzinfo=None) if first.tzinfo else first


def dates(column: Any, field: str, table: str) -> Dates:
    """An Arrow column in seconds, with NaT for missing. Times with a zone become UTC."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        stored: Dates = column.to_numpy().astype("datetime64[s]")
        return stored
    values = pc.unique(column)
    texts = ["" if value is None else str(value).strip() for value in values.to_pylist()]
    day_first, parsed = _day_first(texts, field, table), []
    for text in texts:
        try:
            parsed.append(None if text.casefold() in MISSING else _parse(text, day_first))
        except (ValueError, OverflowError):
            raise Refusal(
                f"{field} in {table} has {text[:40]!r}, which is no whole date; "
                "write dates as 2004-01-31 or 2004013100."
            ) from None
    found: Dates = np.array(parsed, "datetime64[s]")[pc.index_in(column, values).to_numpy()]
    return found
