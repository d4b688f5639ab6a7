"""Sum up scores in a verdict: a few plain sentences for the log or the top of a report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...models.format.card import Card
from ..data.description import titles
from .page import number

_LEAST_R2 = 0.01
"""A map that explains less of the variation is called no better than the labels' average."""

_LEAST_COVERAGE = 0.85
"""The error bars are too narrow if a smaller share of the labels lies in the 90 % interval."""

_MOST_COVERAGE = 0.95
"""The error bars are too wide if a larger share of the labels lies in the 90 % interval."""

_NOTABLE_DIFFERENCE = 0.02
"""The fair coverage is mentioned if it differs from the plain coverage by more than this."""


def _on_accuracy(subject: str, scores: Mapping[str, Any], units: str | None) -> str:
    error = f"{number(scores['rmse'])} {units or ''}".rstrip()
    text = f"{subject} has a typical error of {error} (RMSE)"
    r2 = scores["r2"]
    if r2 is None:
        return f"{text}."
    if r2 >= _LEAST_R2:
        return f"{text}, and explains {100 * r2:.0f} % of the variation."
    return f"{text}, which is no better than using the labels' average everywhere."


def _on_error_bars(coverage: float, fair_coverage: float) -> str:
    if fair_coverage < _LEAST_COVERAGE:
        judgement = "are too narrow"
    elif fair_coverage > _MOST_COVERAGE:
        judgement = "are wider than they need to be"
    else:
        judgement = "hold"
    text = (
        f"Its error bars {judgement}: {100 * coverage:.0f} % of the labels lie in the 90 % "
        "interval."
    )
    if abs(coverage - fair_coverage) > _NOTABLE_DIFFERENCE:
        text += (
            f" The share is {100 * fair_coverage:.0f} % if labels that lie exactly on an end of "
            "the interval count only in part."
        )
    return text


def verdict(
    subject: str, scores: Mapping[str, Any], units: str | None, fair_coverage: float | None = None
) -> str:
    """Return a few sentences on how accurate a map is, and on whether its error bars hold.

    `subject` begins the first sentence, as in "On held-out ground, the map of height".

    Labels on a bound, such as no rain, raise the plain coverage of the 90 % interval.
    `fair_coverage` allows for that. If it is given, the error bars are judged by it.
    """
    accuracy = _on_accuracy(subject, scores, units)
    coverage = scores["coverage_90"]
    if coverage is None:
        return accuracy
    if fair_coverage is None:
        fair_coverage = coverage
    return f"{accuracy} {_on_error_bars(coverage, fair_coverage)}"


def training_verdicts(card: Card) -> list[str]:
    """Return the verdict on each target of a trained model, from its held-out scores."""
    by_target = card.training.scores if card.training else []
    return [
        verdict(f"On held-out ground, one member's map of {title}", scores, target.units)
        for title, target, scores in zip(
            titles(card.targets), card.targets, by_target, strict=False
        )
    ]
