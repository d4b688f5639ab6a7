"""The correlation of a map's errors, in words."""

from __future__ import annotations

from ...models.format.card import Correlation

_LEAST_SHARE = 0.02
"""A part of the errors that is smaller than this share of their variance is not mentioned."""


def _distance(length: float, unit: str) -> str:
    """Return a length in metres or in pixels, with about one digit."""
    length = float(f"{length:.1g}")
    if unit == "pixel":
        return "1 pixel" if length == 1 else f"{length:,g} pixels"
    return f"{length / 1000:,g} km" if length >= 1000 else f"{length:g} m"


def correlation_in_words(correlation: Correlation, unit: str) -> str:
    """Return one or two sentences. `unit` is that of the ranges: metre or pixel."""
    parts = [part for part in correlation.parts if part[0] >= _LEAST_SHARE]
    if parts:
        _, strongest = max(parts)
        main, furthest = _distance(strongest, unit), _distance(max(own for _, own in parts), unit)
        weaker = "" if furthest == main else f", and more weakly up to {furthest}"
        text = f"Errors are correlated over about {main}{weaker}."
    else:
        text = "Errors hardly depend on the distance between pixels."
    if correlation.constant >= _LEAST_SHARE:
        text += (
            f" The whole map shares {correlation.constant:.0%} of their variance, and that part "
            "does not average out in any zone."
        )
    return text
