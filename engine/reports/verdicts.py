"""Sum up scores in a verdict: a few plain sentences for the log or the top of a report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...models.format.card import Card
from ..data.description import titles
from ..support.names import counted
from .page import number

_LEAST_R2 = 0.01
"""A map that explains less of the variation is called no better than the labels' average."""

_LEAST_COVERAGE = 0.85
"""The error bars are too narrow if a smaller share of the labels lies in the 90 % interval."""

_MOST_COVERAGE = 0.95
"""The error bars are too wide if a larger share of the labels lies in the 90 % interval."""

_STATED_COVERAGE = 0.9

_LEAST_LIKELY_COVERAGE, _LEAST_UNITS = 0.8, 30
"""The labels must rule out a lower coverage, and count as this many units, to say that bars hold."""

_NOTABLE_DIFFERENCE = 0.02
"""The fair coverage is mentioned if it differs from the plain coverage by more than this."""


OUT_OF_TIME = (
    "Time ran out before training had ended by itself, so a higher time limit may give a "
    "better map."
)


def compared(error: float, other: float) -> str:
    """Return words such as "12 % lower than", for an error beside another."""
    change = (error - other) / max(other, 1e-4 * error, 1e-30)
    if abs(change) < _NOTABLE_DIFFERENCE:
        return "about the same as"
    return (
        "higher than"
        if change > 10
        else f"{100 * abs(change):.0f} % {'higher' if change > 0 else 'lower'} than"
    )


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


def _on_tested_error_bars(scores: Mapping[str, Any]) -> str:
    """Judge the error bars by the confidence interval of their coverage."""
    coverage, low, high = (scores[f"coverage_90{end}"] for end in ("", "_low", "_high"))
    units = int(scores["independent_units"])
    if coverage < _LEAST_COVERAGE and high < _STATED_COVERAGE:
        judgement = "Its error bars are too narrow"
    elif low < _LEAST_LIKELY_COVERAGE or coverage < _LEAST_COVERAGE or units < _LEAST_UNITS:
        judgement = "The labels are too few to tell whether its error bars hold"
    elif coverage > _MOST_COVERAGE and low > _STATED_COVERAGE:
        judgement = "Its error bars are wider than they need to be"
    else:
        judgement = "Its error bars hold"
    return (
        f"{judgement}: {100 * coverage:.0f} % of the labels lie in the 90 % interval, and the true "
        f"share is probably between {100 * low:.0f} and {100 * high:.0f} %. The labels count as "
        f"{counted(units, 'independent unit')}."
    )


def training_verdicts(card: Card) -> list[str]:
    """Return the verdict on each target of a model that has just been trained."""
    if not card.training:
        return []
    verdicts = [
        _on_accuracy(f"On held-out ground, one member's map of {title}", scores, target.units)
        + f" {_on_tested_error_bars(scores)}"
        for title, target, scores in zip(
            titles(card.targets), card.targets, card.training.scores, strict=True
        )
    ]
    if card.training.ran_out_of_time:
        verdicts.append(OUT_OF_TIME)
    return verdicts


def forest_verdict(title: str, own: Mapping[str, Any], forest: Mapping[str, Any]) -> str:
    """Return a sentence that compares one member's held-out scores with a random forest's."""
    if not forest["crps"]:
        return f"A random forest on the same folds maps {title} without any error."
    comparison = compared(own["crps"], forest["crps"])
    return (
        f"For {title}, one member's error (CRPS {number(own['crps'])}) is {comparison} that of a "
        f"random forest on the same folds (CRPS {number(forest['crps'])})."
    )
