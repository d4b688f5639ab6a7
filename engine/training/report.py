"""The report of `train`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ..data.chips import Chips
from ..data.description import titles
from ..data.folds import Folds
from ..reports import charts
from ..reports.cards import describe
from ..reports.page import Picture, Section, write_page
from ..reports.verdicts import training_verdicts
from ..statistics.scores.forecasts import Forecasts
from .ensemble import TrainedEnsemble
from .learner import TrainingRun


def _learning(trained: TrainedEnsemble[Any]) -> Picture:
    history = trained.history
    lines = {
        "Training": (history.steps, history.training_loss),
        "Held out": (history.steps, history.held_out_loss),
    }
    caption = f"Over all members, on standardised labels. Step {history.best_step} is kept."
    return charts.curves("Learning curves", caption, lines, "Step", "Loss")


def _folds(chips: Chips, folds: Folds) -> Picture:
    count = 4900  # dots keep the folds' colours apart, where averages would mix them
    pool, up = chips.label_sample[:count], 1 if chips.pixel_size else -1
    caption = "Each member is tested on the labels of one colour, and trained on the others."
    places = pool["x"], up * pool["y"]
    return charts.sample_map(
        "Folds", caption, places, folds.of_sample[:count] * 1.0, "tab10", (-0.5, 9.5), None
    )


def write_report(
    path: Path, name: str, trained: TrainedEnsemble[list[Forecasts]], run: TrainingRun
) -> None:
    card = trained.card
    *facts, scores = describe(card)
    sections, intervals = [Section("", [scores])], np.linspace(0.1, 0.95, 18)
    for title, target, held_out in zip(
        titles(card.targets), card.targets, trained.validation, strict=True
    ):
        lines = {"": (intervals, held_out.coverage(intervals))}
        caption = "On the line, each interval holds as many labels as it should."
        pictures = [
            charts.scatter(held_out.labels, held_out.mean, target.units),
            charts.curves("Interval coverage", caption, lines, "Stated", "Observed", diagonal=True),
            charts.pit_histogram(held_out.pit()),
        ]
        sections.append(Section(f"Held-out labels of {title}", pictures=pictures))
    caption = "How much worse the held-out loss gets when the band is taken from another place."
    importance = charts.bars(
        "Band importance", caption, trained.band_importance, "Rise in loss (%)"
    )
    sections += [
        Section(
            "Training", pictures=[_learning(trained), _folds(run.chips, run.folds), importance]
        ),
        Section("The model", facts),
    ]
    write_page(path, f"Training of {name}", training_verdicts(card), sections)
