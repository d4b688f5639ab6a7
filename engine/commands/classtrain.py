"""The `classtrain` job: read the labelled scenes, train a classifier, and save it with its report."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...jobs.classtrain import ClassTrain
from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...models.format.card import MapClass
from ..data.chips import Chips
from ..data.class_folds import assign_classes
from ..data.fields import join_fields
from ..data.labels.classes import check_codes, open_class_truth, read_legend
from ..data.labels.settings import LabelSettings
from ..data.labels.subsets import of_own_date
from ..data.pairing import Located
from ..io.legends import Legend
from ..reports.classes import training_verdicts
from ..support.feedback import Feedback
from ..support.names import listed
from ..training.budget import TimeBudget
from .settings import settings_of
from .training import results_of, scene_reading, start_model, training

_NEARLY_PERFECT = 0.01
"""Below this held-out Brier score, there is nothing left for a longer view to gain."""

_MANY_UNITS = 5000
"""With more label units than this, the labels are a map, from which shapes can be learnt."""

_PATIENCE_FOR_SHAPES = 300
"""Shapes are learnt late, after many steps in which the loss hardly falls."""


def _classes(chips: Chips, legend: Legend, name: str, feedback: Feedback) -> list[MapClass]:
    """Return the classes that the chips' labels have, and list them in the log."""
    by_chip = [np.unique(chips.chip_array("labels", index)) for index in range(len(chips.chips))]
    classes = legend.classes(check_codes(np.unique(np.concatenate(by_chip)), name))
    if len(classes) < 2:
        raise Refusal(
            f"On the scenes, {name} has only the class {classes[0].name}. Label some of what is not "
            "that class too, and check that no class has the nodata value as its code."
        )
    feedback.info(f"The classes are: {listed([f'{own.name} ({own.code})' for own in classes])}.")
    return classes


def run(job: ClassTrain, feedback: Feedback) -> Results:
    budget = TimeBudget.starting_now(job.minutes)
    scenes = [Located.of(path) for path in job.inputs]
    settings, legend = settings_of(job, LabelSettings), read_legend(job.legend)
    truth = of_own_date(
        open_class_truth(settings, scenes, legend, feedback), settings, scenes, feedback
    )
    start = start_model(job, has_classes=True)
    reading = scene_reading(job, scenes, start)
    with training(
        job, scenes, truth, reading, budget, feedback, start, [job.legend or ""]
    ) as begun:
        from ...models.networks.architectures import LEAN, PIXEL, WIDE, named
        from ..families.classification.learning import ClassLearning
        from ..training.choice import Further

        chips = begun.chips
        classes = _classes(chips, legend, truth.name, feedback)
        if job.labels and (fields := join_fields(chips)):
            feedback.info(f"The labels form {fields:,} fields. Each is held out as a whole.")
        folds, untested = assign_classes(chips, job.members, job.seed, truth.name)
        if names := [own.name for own in classes if own.code in untested]:
            feedback.warning(
                f"These classes lie in too few places to be tested: {listed(names)}. Every member "
                "learns them, but the scores say nothing of them. Label them in more places."
            )
        learning = ClassLearning(chips, classes)
        if job.architecture == "auto":
            further = Further(
                WIDE if begun.device.kind == "cuda" else LEAN, needless_below=_NEARLY_PERFECT
            )
            if folds.units.count > _MANY_UNITS:
                further = replace(further, is_cautious=False, patience=_PATIENCE_FOR_SHAPES)
            trained, run = begun.train(learning, folds, PIXEL, further)
        else:
            trained, run = begun.train(
                learning, folds, named(job.architecture, job.pretrained), None
            )
        for line in training_verdicts(trained.card):
            feedback.info(line)
        if begun.report_path:
            from ..training.class_report import write_report

            write_report(begun.report_path, Path(job.model).name, trained, run)
    return results_of(job)
