"""Describe the correlation of a map's errors in words."""

from __future__ import annotations

from ...models.format.card import Correlation

_LEAST_SHARE = 0.02
"""A part of the errors that is smaller than this share of their variance is not mentioned."""


def _distance(length: float, unit: str) -> str:
    """Return a length in metres or in pixels as text, rounded to one significant digit."""
    length = float(f"{length:.1g}")
    if unit == "pixel":
        return "1 pixel" if length == 1 else f"{length:,g} pixels"
    return f"{length / 1000:,g} km" if length >= 1000 else f"{length:g} m"


def correlation_in_words(correlation: Correlation, unit: str) -> str:
    """Return one or two sentences that say over what distance the errors are correlated.

    `unit` is the unit of the correlation's ranges: "metre" or "pixel".
    """
    parts = [(share, reach) for share, reach in correlation.parts if share >= _LEAST_SHARE]
    if parts:
        _, strongest_reach = max(parts)
        main = _distance(strongest_reach, unit)
        furthest = _distance(max(reach for _, reach in parts), unit)
        weaker = "" if furthest == main else f", and more weakly up to {furthest}"
        text = f"Errors are correlated over about {main}{weaker}."
    else:
        text = "The correlation of the errors hardly depends on the distance between pixels."
    if correlation.constant >= _LEAST_SHARE:
        text += (
            f" The whole map shares {correlation.constant:.0%} of their variance. This part of "
            "the error does not average out, however large a zone is."
        )
    return text
