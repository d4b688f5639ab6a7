"""The HTML report of a classifier's training."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..families.classification.forest import forest_scorer
from ..families.forests import LABELS_PER_TREE, TREES
from ..reports.cards import describe
from ..reports.class_charts import class_pictures
from ..reports.classes import confusion_table, forest_verdict, overall_table, training_verdicts
from ..reports.page import Section, write_page
from ..reports.starts import start_verdicts
from ..statistics.scores.classes import ClassScorer
from .ensemble import TrainedEnsemble
from .learner import TrainingRun
from .report import training_section

_FOREST_NOTE = (
    f"The forest sees each pixel alone, and has {TREES} trees. Each draws up to "
    f"{LABELS_PER_TREE:,} labels. Its probabilities are the trees' votes."
)


def write_report(
    path: Path, name: str, trained: TrainedEnsemble[ClassScorer], run: TrainingRun
) -> None:
    """Write the report to `path`. `name` is the name of the model file, for the title."""
    card, own = trained.card, trained.validation
    *facts, _, by_class = describe(card)
    scorers = {
        "One member": own,
        "Random forest": forest_scorer(run.chips, run.folds, trained.held_out, own.codes),
    }
    summaries = [scorer.summary() for scorer in scorers.values()]
    overall = overall_table("Scores on held-out labels", list(scorers), summaries)
    names = [own.name for own in card.classes]
    tables = [
        replace(overall, notes=[*overall.notes, _FOREST_NOTE]),
        by_class,
        confusion_table(names, own),
    ]
    first, *others = *training_verdicts(card), *start_verdicts(card)
    sections = [
        Section("", tables, class_pictures(names, scorers)),
        training_section(
            trained,
            run,
            "The members learn by the cross-entropy, and are held out by the Brier score.",
        ),
        Section("The model", facts),
    ]
    write_page(path, f"Training of {name}", [first, forest_verdict(*summaries), *others], sections)
