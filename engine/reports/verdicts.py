"""Scores in a plain sentence."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .page import number


def verdict(subject: str, scores: Mapping[str, Any], units: str | None) -> str:
    """`subject` begins the sentence, as in "On held-out ground, the map of height"."""
    text = (
        f"{subject} is typically off by {number(scores['rmse'])} {units or ''}".rstrip() + " (RMSE)"
    )
    if (explained := scores["r2"]) is not None:
        text += (
            f", and explains {100 * explained:.0f} % of the variation"
            if explained >= 0.01
            else ", which is no better than the labels' average"
        )
    if (covered := scores["coverage_90"]) is None:
        return f"{text}."
    judged = (
        "are too narrow" if covered < 0.85 else "are on the safe side" if covered > 0.95 else "hold"
    )
    share = f"{100 * covered:.0f} % of the labels lie in the 90 % interval"
    return f"{text}. Its error bars {judged}: {share}."
