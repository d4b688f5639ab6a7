"""A random forest on the same folds as the members, to show what the networks add to it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from ...data.chips import Chips
from ...data.folds import Folds
from ...data.held_out import HeldOut
from ...statistics.scores.classes import ClassScorer
from ..forests import SAMPLED_PIXELS, forest_inputs, forest_settings


def forest_scorer(
    chips: Chips, folds: Folds, held_out: HeldOut, codes: Sequence[int]
) -> ClassScorer:
    """Return a forest's scores on the held-out labels."""
    predictors, labels = chips.sampled(SAMPLED_PIXELS)
    inputs = forest_inputs(predictors, chips)
    probabilities = np.zeros((len(held_out), len(codes)))
    for fold in np.unique(held_out.fold):
        rows, is_tested = folds.of_sample[:SAMPLED_PIXELS] != fold, held_out.fold == fold
        forest = RandomForestClassifier(**forest_settings(inputs[rows]), min_samples_leaf=1)
        forest.fit(inputs[rows], np.searchsorted(codes, labels[rows, 0]))
        tested = forest_inputs(held_out.predictors[is_tested], chips)
        probabilities[np.ix_(is_tested, forest.classes_)] = forest.predict_proba(tested)
    scorer = ClassScorer(codes)
    scorer.add(
        np.searchsorted(codes, held_out.labels[:, 0]), probabilities.argmax(axis=1), probabilities.T
    )
    return scorer
