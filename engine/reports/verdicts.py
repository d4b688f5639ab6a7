"""Scores in a plain sentence."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...models.format.card import Card
from ..data.description import titles
from .page import number


def verdict(
    subject: str, scores: Mapping[str, Any], units: str | None, fair: float | None = None
) -> str:
    """`subject` begins the sentence, as in "On held-out ground, the map of height".

    `fair` is the coverage to judge by, where labels on a bound, such as no rain, raise the plain one.
    """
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
    fair = covered if fair is None else fair
    judged = "are too narrow" if fair < 0.85 else "are on the safe side" if fair > 0.95 else "hold"
    share = f"{100 * covered:.0f} % of the labels lie in the 90 % interval"
    share += f" ({100 * fair:.0f} %, allowing for those on its ends)" * (abs(covered - fair) > 0.02)
    return f"{text}. Its error bars {judged}: {share}."


def training_verdicts(card: Card) -> list[str]:
    """Return the verdict on each target of a trained model, from its held-out scores."""
    scores = card.training.scores if card.training else []
    return [
        verdict(f"On held-out ground, a member's map of {title}", own, target.units)
        for title, target, own in zip(titles(card.targets), card.targets, scores, strict=False)
    ]
