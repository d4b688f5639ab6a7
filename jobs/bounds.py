"""The parameters LOWER_BOUND and UPPER_BOUND, which both kinds of training have."""

from __future__ import annotations

from typing import Any

from .errors import Refusal
from .job import parameter
from .kinds import Kind


def bound_parameter(kind: Kind, side: str, meaning: str) -> Any:
    """Return the declaration of LOWER_BOUND or UPPER_BOUND."""
    return parameter(
        kind,
        f"{side} bound",
        f"Give the {meaning}. If this is empty, there is a bound only where the units, the name or "
        "a pile of values on it show one.",
        advanced=True,
    )


def check_bounds(
    lows: tuple[float, ...] | None, highs: tuple[float, ...] | None, is_normal: bool
) -> None:
    """Refuse bounds that contradict each other, or that a normal distribution cannot keep."""
    if (lows or highs) and is_normal:
        raise Refusal(
            "A normal distribution has no bounds; leave LOWER_BOUND and UPPER_BOUND empty, or "
            "leave DISTRIBUTION at its default."
        )
    if lows and highs:
        count = max(len(lows), len(highs))
        if any(lows[i % len(lows)] >= highs[i % len(highs)] for i in range(count)):
            raise Refusal("LOWER_BOUND is not below UPPER_BOUND; correct one of them.")
