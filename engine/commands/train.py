"""The `train` job: read the labelled scenes, train an ensemble, and save it with its report."""

from __future__ import annotations

from pathlib import Path

from ...jobs.job import Results
from ...jobs.train import Train
from ..data.categories import refuse_class_codes, refuse_class_rasters
from ..data.cells import with_cells
from ..data.folds import assign
from ..data.labels.settings import LabelSettings
from ..data.labels.subsets import open_dated_truth
from ..data.pairing import Located
from ..data.wild_labels import leave_out_wild_labels
from ..reports.cards import distributions
from ..reports.verdicts import training_verdicts
from ..support.feedback import Feedback
from ..training.budget import TimeBudget
from .settings import settings_of
from .training import results_of, scene_reading, start_model, training


def run(job: Train, feedback: Feedback) -> Results:
    budget = TimeBudget.starting_now(job.minutes)
    scenes = [Located.of(path) for path in job.inputs]
    truth = open_dated_truth(settings_of(job, LabelSettings), scenes, feedback)
    if not job.units:
        refuse_class_rasters(job.labels)
    start = start_model(job, has_classes=False)
    reading = with_cells(
        scene_reading(job, scenes, start), truth, scenes, bool(job.resolution), feedback
    )
    with training(job, scenes, truth, reading, budget, feedback, start) as begun:
        from ...models.networks.architectures import LEAN, NEAR, WIDE, named
        from ..families.regression.learning import RegressionLearning
        from ..training.choice import Further

        chips = begun.chips
        leave_out_wild_labels(chips, feedback)
        folds = assign(chips, job.members, job.seed, truth.name, goes_on=start is not None)
        if not job.units:
            refuse_class_codes(chips, truth.name)
        bounds = job.lower_bound, job.upper_bound
        learning = RegressionLearning(
            chips, truth.targets, job.units, job.distribution, job.loss, bounds, feedback
        )
        if job.architecture == "auto":
            further = Further(WIDE if begun.device.kind == "cuda" else LEAN)
            trained, run = begun.train(learning, folds, NEAR, further)
        else:
            trained, run = begun.train(
                learning, folds, named(job.architecture, job.pretrained), None
            )
        for line in [*distributions(trained.card), *training_verdicts(trained.card)]:
            feedback.info(line)
        if begun.report_path:
            from ..training.report import write_report

            write_report(begun.report_path, Path(job.model).name, trained, run)
    return results_of(job)
