"""The HTML report of a training: its scores, its learning curves, its folds and its bands."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.chips import Chips
from ..data.description import titles
from ..data.folds import Folds
from ..families.forests import LABELS_PER_TREE, TREES
from ..families.regression.forest import LEAF_SIZE, forest_forecasts
from ..reports import charts
from ..reports.cards import describe, score_table
from ..reports.page import Picture, Section, write_page
from ..reports.starts import start_verdicts
from ..reports.verdicts import forest_verdict, training_verdicts
from ..statistics.scores.forecasts import Forecasts
from .ensemble import TrainedEnsemble
from .learner import TrainingRun

_MOST_FOLD_DOTS = 4900
"""A map of this many labels is still drawn as dots. Averaging would mix the folds' colours."""

_MOST_FORESTS = 5
"""Only this many targets are compared with a random forest, because each takes some seconds."""

_FOREST_NOTE = (
    f"The forest sees each pixel alone, and has {TREES} trees with leaves of {LEAF_SIZE}. Each tree "
    f"draws up to {LABELS_PER_TREE:,} labels. Its error bars are calibrated on the held-out labels."
)


def _learning_curves(trained: TrainedEnsemble[Any], on_loss: str) -> Picture:
    history = trained.history
    lines = {
        "Training": (history.steps, history.training_loss),
        "Held out": (history.steps, history.held_out_loss),
    }
    caption = (
        f"{on_loss} Lower is better. The members are kept as they were at step {history.best_step}."
    )
    return charts.curves("Learning curves", caption, lines, "Step", "Loss")


def _fold_map(chips: Chips, folds: Folds) -> Picture:
    is_tested = folds.of_sample < folds.count
    labels = chips.label_sample[is_tested][:_MOST_FOLD_DOTS]
    # Without a CRS, y is the row, which counts downwards.
    y = labels["y"] if chips.pixel_size else -labels["y"]
    fold_numbers = folds.of_sample[is_tested][:_MOST_FOLD_DOTS].astype(float)
    caption = "Each member is tested on the labels of one colour, and trained on the others."
    return charts.sample_map(
        "Folds", caption, (labels["x"], y), fold_numbers, "tab10", (-0.5, 9.5), None
    )


def training_section(trained: TrainedEnsemble[Any], run: TrainingRun, on_loss: str) -> Section:
    """Return the charts that every family has. `on_loss` is a sentence on what the loss is."""
    caption = "How much worse the held-out loss gets when the band is taken from another place."
    importance = charts.bars(
        "Band importance", caption, trained.band_importance, "Rise in loss (%)"
    )
    pictures = [_learning_curves(trained, on_loss), _fold_map(run.chips, run.folds), importance]
    return Section("Training", pictures=pictures)


def write_report(
    path: Path, name: str, trained: TrainedEnsemble[list[Forecasts]], run: TrainingRun
) -> None:
    """Write the report to `path`. `name` is the name of the model file, for the title."""
    card = trained.card
    *facts, scores = describe(card)
    verdicts, tables = [*training_verdicts(card), *start_verdicts(card)], [scores]
    compared = zip(titles(card.targets), card.targets[:_MOST_FORESTS], strict=False)
    for index, (title, target) in enumerate(compared):
        forest = forest_forecasts(run.chips, run.folds, trained.held_out, index, target)
        both = [trained.validation[index].scores(), forest.scores()]
        verdicts.append(forest_verdict(title, *both))
        table = score_table(["One member", "Random forest"], both)
        heading = f"Against a random forest: {title}"
        tables.append(replace(table, title=heading, notes=[_FOREST_NOTE]))
    sections = [Section("", tables)]
    intervals = np.linspace(0.1, 0.95, 18)
    for title, target, held_out in zip(
        titles(card.targets), card.targets, trained.validation, strict=True
    ):
        lines = {"": (intervals, held_out.coverage(intervals))}
        caption = "On the dashed line, each interval holds as many labels as it should."
        pictures = [
            charts.scatter(held_out.labels, held_out.mean, target.units),
            charts.curves("Interval coverage", caption, lines, "Stated", "Observed", diagonal=True),
            charts.pit_histogram(held_out.pit()),
        ]
        sections.append(Section(f"Held-out labels of {title}", pictures=pictures))
    sections += [
        training_section(trained, run, "The loss is the members' mean, on standardised labels."),
        Section("The model", facts),
    ]
    write_page(path, f"Training of {name}", verdicts, sections)
