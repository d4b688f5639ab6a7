"""Take the numbers that stand for "no value" out of a table's fields."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...support.arrays import Floats, Mask
from ..assumptions import current_assumptions
from ..fills import find_fills
from .table import Table


def is_any_of(values: Floats, codes: Sequence[float]) -> Mask:
    """Return which values equal one of the codes, in the precision of a field of 32 bits."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32, copy=False), np.array(codes, np.float32))


def measurements(table: Table, field: str) -> Floats:
    """Return a field's numbers, with NaN for the job's NODATA or, without it, for fill values."""
    values = table.numbers(field)
    assumptions = current_assumptions()
    codes = assumptions.nodata
    if not codes:
        codes = find_fills(values)
        for code in codes:
            assumptions.say_fill(code, f"the field {table.field(field)} of {table.name}")
    return np.where(is_any_of(values, codes), np.nan, values)
