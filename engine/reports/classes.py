"""The tables and the verdicts on a class map, for its training and for its scoring."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...models.format.card import Card, Scores
from ..statistics.scores.classes import ClassScorer
from ..support.names import counted, listed
from .page import ReportTable, number
from .verdicts import OUT_OF_TIME, compared

_OVERALL_TITLES = {
    "count": "Labelled pixels",
    "accuracy": "Overall accuracy",
    "f1": "Mean F1",
    "brier": "Brier score",
    "calibration_gap": "Calibration gap",
}
_CLASS_TITLES = {
    "count": "Labelled pixels",
    "users_accuracy": "User's accuracy",
    "producers_accuracy": "Producer's accuracy",
    "f1": "F1",
}
_SHARES = ("accuracy", "calibration_gap", "users_accuracy", "producers_accuracy")

_MOST_GAP = 0.05
"""Probabilities hold if they are off by no more than this, on average."""

_LEAST_UNITS = 30
_POOR_F1 = 0.3

NO_AREA_ESTIMATE = (
    "Counting a class's pixels does not give its area, because the map's mistakes do not cancel. "
    "For areas with their errors, draw a sample with “Draw a sample” (sample), and give it to "
    "“Estimate from a sample” (estimate)."
)


def _rows(
    names: Sequence[str], scores: Sequence[Scores], keys: Mapping[str, str]
) -> list[list[str]]:
    return [
        [name, *(number(own.get(key), percent=key in _SHARES) for key in keys)]
        for name, own in zip(names, scores, strict=True)
    ]


def overall_table(title: str, names: Sequence[str], scores: Sequence[Scores]) -> ReportTable:
    notes = [
        "The Brier score is the squared error of the probabilities; lower is better.",
        "The calibration gap is how far the confidence is from how often the map is right.",
    ]
    return ReportTable(
        title, ["", *_OVERALL_TITLES.values()], _rows(names, scores, _OVERALL_TITLES), notes
    )


def class_table(title: str, names: Sequence[str], scores: Sequence[Scores]) -> ReportTable:
    notes = [
        "User's accuracy is how much of what is mapped as the class really is that class.",
        "Producer's accuracy is how much of the class the map finds. F1 combines the two.",
    ]
    return ReportTable(
        title, ["", *_CLASS_TITLES.values()], _rows(names, scores, _CLASS_TITLES), notes
    )


def confusion_table(names: Sequence[str], scorer: ClassScorer) -> ReportTable:
    rows = [
        [name, *(f"{n:,}" for n in row)] for name, row in zip(names, scorer.confusion, strict=True)
    ]
    note = "Each row is a class of the map, and each column a true class. The numbers are pixels."
    return ReportTable("Confusion matrix", ["Mapped as", *names], rows, [note])


def _on_probabilities(scores: Mapping[str, Any]) -> str:
    gap, excess = scores["calibration_gap"], scores["confidence"] - scores["accuracy"]
    if gap <= _MOST_GAP:
        judgement = "Its probabilities hold"
    elif abs(excess) < gap / 2:
        judgement = "Its probabilities are uneven"
    else:
        judgement = f"It is {'too sure' if excess > 0 else 'less sure than it could be'}"
    if (scores.get("units") or _LEAST_UNITS) < _LEAST_UNITS:
        units = counted(int(scores["units"]), "polygon")
        judgement = f"With only {units} or points tested, the probabilities cannot be judged"
    return f"{judgement}: the confidence is off by {100 * gap:.1f} points on average."


def verdict(
    subject: str, scores: Mapping[str, Any], names: Sequence[str], by_class: Sequence[Scores]
) -> str:
    """Return a few sentences on a class map. `subject` begins the first, as in "The map"."""
    accuracy, commonest = scores["accuracy"], scores["commonest_share"]
    sentences = [
        f"{subject} is right at {100 * accuracy:.0f} % of the labelled pixels. Mapping the "
        f"commonest class everywhere would be right at {100 * commonest:.0f} %."
    ]
    if scores["brier"] is not None:
        sentences.append(_on_probabilities(scores))
    pairs = zip(names, by_class, strict=True)
    if poor := [name for name, own in pairs if own["count"] and (own["f1"] or 0) < _POOR_F1]:
        sentences.append(f"These classes are mostly missed or mistaken: {listed(poor)}.")
    return " ".join(sentences)


def training_verdicts(card: Card) -> list[str]:
    """Return the verdicts on a classifier that has just been trained."""
    if not card.training:
        return []
    overall, *by_class = card.training.scores
    names = [own.name for own in card.classes]
    verdicts = [verdict("On held-out ground, one member's map", overall, names, by_class)]
    if untested := [name for name, own in zip(names, by_class, strict=True) if not own["count"]]:
        verdicts.append(f"These classes could not be tested: {listed(untested)}.")
    if card.training.ran_out_of_time:
        verdicts.append(OUT_OF_TIME)
    return [*verdicts, NO_AREA_ESTIMATE]


def forest_verdict(own: Mapping[str, Any], forest: Mapping[str, Any]) -> str:
    """Return a sentence that compares one member's held-out scores with a random forest's."""
    return (
        f"One member's error (Brier score {number(own['brier'])}) is "
        f"{compared(own['brier'], forest['brier'])} that of a random forest on the same folds "
        f"({number(forest['brier'])})."
    )


def _on_baseline(own: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    difference = other["differences"]["error"]
    text = f"{other['map']} is right at {100 * other['accuracy']:.0f} %."
    if difference["low"] is None:
        return f"{text} The labels lie in too few places to tell whether the difference is chance."
    if difference["low"] <= 0 <= difference["high"]:
        return f"{text} The difference could be chance."
    better = own if difference["high"] < 0 else other
    return f"{text} So {better['map']} is better, by more than chance explains."


def evaluation(
    entries: Sequence[Mapping[str, Any]], scorer: ClassScorer
) -> tuple[list[str], list[ReportTable]]:
    """Return the verdicts and the tables for the scores of a map, followed by those of its baselines."""
    own, *baselines = entries
    names = [[each["name"] for each in entry["classes"]] for entry in entries]
    verdicts = [verdict(own["map"], own, names[0], own["classes"])]
    verdicts += [_on_baseline(own, other) for other in baselines]
    overall = overall_table(
        "Scores", [entry["map"] for entry in entries], [dict(e) for e in entries]
    )
    by_class = [
        class_table(f"Classes of {entry['map']}", own_names, entry["classes"])
        for entry, own_names in zip(entries, names, strict=True)
    ]
    return [*verdicts, NO_AREA_ESTIMATE], [overall, *by_class, confusion_table(names[0], scorer)]
