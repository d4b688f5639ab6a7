"""The year, month, day or moment that a name states, as in labels_2020 or s2_20200615."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)

MONTH_NUMBERS = {name: n for n, month in enumerate(_MONTHS, 1) for name in (month, month[:3])}
"""The number of each month, by its English name and by the first three letters of that."""

_ANY_YEAR = r"(?:19[5-9]|20[0-9])\d"
_YEAR = rf"(?P<year>{_ANY_YEAR})"
_MONTH = r"(?P<month>0[1-9]|1[0-2])"
_MONTH_NAME = rf"(?<![a-z])(?P<month>{'|'.join(MONTH_NUMBERS)})(?![a-z])"
_DAY = r"(?P<day>0[1-9]|[12]\d|3[01])"
_GAP = r"[-_. ]"
_TIME = (
    r"(?:[-_. t]?(?P<hour>[01]\d|2[0-3])[-:]?(?P<minute>[0-5]\d)(?:[-:]?(?P<second>[0-5]\d))?"
    r"|t?(?P<whole_hour>[01]\d|2[0-3]))"
)

_PATTERNS = [
    # A number that is followed by m is a length.
    re.compile(rf"(?<!\d){pattern}(?!\d|m(?![a-z]))", re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}(?P<gap>{_GAP}?){_MONTH}(?P=gap){_DAY}{_TIME}?",
        rf"{_DAY}\.{_MONTH}\.{_YEAR}",
        rf"{_DAY}{_GAP}?{_MONTH_NAME}{_GAP}?{_YEAR}",
        rf"{_YEAR}(?P<day_of_year>[0-3]\d\d)(?:t\d{{6}})?",
        rf"{_YEAR}{_GAP}(?P<last_year>{_ANY_YEAR})",
        rf"{_YEAR}-?{_MONTH}",
        rf"{_YEAR}{_GAP}?{_MONTH_NAME}",
        rf"{_MONTH_NAME}{_GAP}?{_YEAR}",
        _YEAR,
    )
]
"""The ways to write a date, with the most precise first. In 2020_01, the 01 may number a tile."""


@dataclass(frozen=True)
class Period:
    """A span of time, in days since the year 1. The end is not a part of it."""

    start: float
    end: float

    def overlaps(self, other: Period) -> bool:
        return self.start < other.end and other.start < self.end


def _period(parts: dict[str, str]) -> Period:
    """Return the period of the parts that a pattern has found. ValueError says that none exists."""
    year = int(parts["year"])
    if "month" in parts:
        month = MONTH_NUMBERS.get(parts["month"].lower()) or int(parts["month"])
        start, end = datetime(year, month, 1), datetime(year + month // 12, month % 12 + 1, 1)
    else:
        start, end = datetime(year, 1, 1), datetime(int(parts.get("last_year", year)) + 1, 1, 1)
    finer_parts = [
        (parts.get("day") or parts.get("day_of_year"), 1, timedelta(days=1)),
        (parts.get("hour") or parts.get("whole_hour"), 0, timedelta(hours=1)),
        (parts.get("minute"), 0, timedelta(minutes=1)),
        (parts.get("second"), 0, timedelta(seconds=1)),
    ]
    for number, first, length in finer_parts:
        if number is not None:
            finer_start = start + (int(number) - first) * length
            if not start <= finer_start < end:
                raise ValueError("there is no such day")
            start, end = finer_start, finer_start + length
    if end <= start:
        raise ValueError("the last year is before the first")
    return Period(*((moment - datetime.min) / timedelta(days=1) for moment in (start, end)))


def period_in(name: str) -> Period | None:
    """Return the first of the most precise dates in a name, or None if it has no date."""
    for pattern in _PATTERNS:
        for match in pattern.finditer(name):
            with suppress(ValueError):
                return _period({key: part for key, part in match.groupdict().items() if part})
    return None


def without_dates(name: str) -> str:
    """Return the name with a space in the place of each date."""
    for pattern in _PATTERNS:
        name = pattern.sub(" ", name)
    return name
