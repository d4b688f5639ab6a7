"""The charts of a class map: its confusion matrix, and the reliability of its probabilities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..statistics.scores.classes import ClassScorer
from . import charts
from .page import Picture

_MOST_NAMED_CLASSES = 20


def _confusion(names: Sequence[str], scorer: ClassScorer) -> Picture:
    def draw(axes: Any) -> None:
        shares = scorer.confusion / np.maximum(scorer.confusion.sum(axis=0), 1)
        shown = axes.imshow(100 * shares, cmap="Blues", vmin=0, vmax=100)
        axes.figure.colorbar(shown, ax=axes, shrink=0.8, label="% of the true class")
        if len(names) <= _MOST_NAMED_CLASSES:
            short_names = [name[:14] for name in names]
            axes.set_xticks(
                range(len(names)),
                short_names,
                rotation=60,
                ha="right",
                rotation_mode="anchor",
                size=7,
            )
            axes.set_yticks(range(len(names)), short_names, size=7)

    caption = "A perfect map is dark only on the diagonal. Other dark squares show its mistakes."
    return charts.chart("Confusion", caption, draw, "True class", "Mapped as")


def class_pictures(names: Sequence[str], scorers: Mapping[str, ClassScorer]) -> list[Picture]:
    """Return the confusion of the first of some maps, and the reliability of all their probabilities."""
    pictures = [_confusion(names, next(iter(scorers.values())))]
    lines = {name: line for name, own in scorers.items() if len((line := own.reliability())[0])}
    if lines:
        caption = "On the dashed line, the map is right as often as it says. Below, it is too sure."
        pictures.append(
            charts.curves(
                "Reliability", caption, lines, "Confidence", "Share that is right", diagonal=True
            )
        )
    return pictures
