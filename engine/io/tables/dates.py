"""Read a column of dates, in any of the formats that people commonly use."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from ....jobs.errors import Refusal
from ..assumptions import current_assumptions
from .fields import MISSING

Dates = NDArray[np.datetime64]

_DAY_AND_MONTH = re.compile(
    r"(?P<first>\d\d?)(?P<separator>[./\- ])\s?(?P<second>\d\d?)(?P=separator)\s?(\d{4}|\d\d)(?!\d)"
)
"""Matches a date that has its year last, such as 31.01.2004 or 1/31/04."""

_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 2)
"""Two dates that differ in year, month and day. The parser fills in missing parts from them."""

_SERIAL = re.compile(r"\d{5}([.,]\d*)?")
"""Matches a date as a spreadsheet stores it: the days since `_SERIAL_ZERO`, with a fraction."""

_SERIAL_ZERO = datetime(1899, 12, 30)

_SERIAL_YEARS = range(1970, 2051)
"""Other counts of days, such as R's or the modified Julian date, give years outside this range."""


def _is_day_first(texts: Sequence[str], field: str, table: str) -> bool:
    """Return whether the dates of a column have the day before the month.

    A number above 12 anywhere in the column must be a day, and so decides. Without one, dates with
    dots begin with the day, and other dates are refused if their order matters.
    """
    matches = [match for text in texts if (match := _DAY_AND_MONTH.match(text))]
    first_is_day = any(int(match["first"]) > 12 for match in matches)
    second_is_day = any(int(match["second"]) > 12 for match in matches)
    if first_is_day and second_is_day:
        raise Refusal(
            f"{field} in {table} has dates with the day first and with the month first; "
            "write them as year-month-day."
        )
    if not first_is_day and not second_is_day:
        for match in matches:
            if match["separator"] != "." and int(match["first"]) != int(match["second"]):
                raise Refusal(
                    f"{field} in {table} has dates such as {match[0]}, where the day or the month "
                    "may come first; write them as year-month-day."
                )
    return not second_is_day


def _parse_serial(text: str) -> datetime:
    """Parse a spreadsheet's date. It is rounded to the minute, since its decimals may be cut."""
    date = _SERIAL_ZERO + timedelta(minutes=round(float(text.replace(",", ".")) * 24 * 60))
    if date.year not in _SERIAL_YEARS:
        raise ValueError(text)
    return date


def _parse_date(text: str, day_first: bool) -> datetime:
    """Parse one date. Raise ValueError unless the text has a year, a month and a day."""
    if _SERIAL.fullmatch(text):
        return _parse_serial(text)
    if digits := re.fullmatch(r"(\d+)(\.0*)?", text):
        # A plain number is YYYYMMDD, which may be followed by the hour, minute and second.
        if len(digits[1]) not in (8, 10, 12, 14) or not 1700 < int(text[:4]) < 2300:
            raise ValueError(text)
        return datetime.strptime(digits[1].ljust(14, "0"), "%Y%m%d%H%M%S")
    starts_with_day = day_first and bool(_DAY_AND_MONTH.match(text))
    date, with_other_default = (
        parser.parse(text, default=default, dayfirst=starts_with_day) for default in _DEFAULTS
    )
    if date != with_other_default:  # A part of the date is missing, and came from the default.
        raise ValueError(text)
    return date.astimezone(UTC).replace(tzinfo=None) if date.tzinfo else date


def is_date(text: str) -> bool:
    """Return whether a text is a complete date, in any order of the day and the month."""
    try:
        _parse_date(text, day_first=True)
    except (ValueError, OverflowError):
        return False
    return True


def dates(column: Any, field: str, table: str) -> Dates:
    """Return an Arrow column as datetime64 in seconds, with NaT for missing values.

    Times with a time zone are converted to UTC. `field` and `table` are names for messages.
    """
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        stored: Dates = column.to_numpy().astype("datetime64[s]")
        return stored
    values = pc.unique(column)
    texts = ["" if value is None else str(value).strip() for value in values.to_pylist()]
    day_first = _is_day_first(texts, field, table)
    parsed = []
    for text in texts:
        try:
            parsed.append(None if text.casefold() in MISSING else _parse_date(text, day_first))
        except (ValueError, OverflowError):
            raise Refusal(
                f"{field} in {table} has {text[:40]!r}, which is not a complete date; "
                "write dates as 2004-01-31, or with the hour as 2004013100."
            ) from None
    if serial := next(filter(_SERIAL.fullmatch, texts), None):
        current_assumptions().say(
            f"The numbers in {field} of {table} are read as a spreadsheet's dates, so {serial} is "
            f"{_parse_serial(serial):%Y-%m-%d}."
        )
    by_row: Dates = np.array(parsed, "datetime64[s]")[pc.index_in(column, values).to_numpy()]
    return by_row
