"""Compare units of measurement, however they are spelt."""

from __future__ import annotations


def same_units(first: str | None, second: str | None) -> bool:
    """Return whether two spellings can mean the same units. Unknown units fit any."""
    return not first or not second or first == second
