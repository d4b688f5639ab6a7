"""A random forest on the same folds as the members, to show what the networks add to it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from ....models.format.card import Target
from ....models.format.knots import normal_knots
from ...data.cells import LabelRows
from ...data.chips import Chips
from ...data.folds import Folds
from ...data.held_out import HeldOut
from ...statistics.calibration import spread_factor
from ...statistics.mixtures import Mixture
from ...statistics.scores.forecasts import Forecasts
from ...support.arrays import Floats, Integers
from ..forests import SAMPLED_PIXELS, forest_inputs, forest_settings

LEAF_SIZE = 5


def _training_rows(chips: Chips, folds: Folds) -> tuple[Floats, Floats, Integers]:
    """Return the predictors, the labels and the fold of some labels. Large labels are averaged."""
    if chips.cell == 1:
        predictors, labels = chips.sampled(SAMPLED_PIXELS)
        return forest_inputs(predictors, chips), labels, folds.of_sample[:SAMPLED_PIXELS]
    predictors, labels = chips.sampled(len(folds.of_sample))
    keys = np.c_[folds.units.of_sample, chips.sampled_scenes()]
    _, row_of_label, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    rows = LabelRows(np.argsort(row_of_label, kind="stable"), sizes)
    inputs = rows.means(forest_inputs(predictors, chips))
    return inputs, rows.means(labels), folds.of_sample[rows.middles]


def _moments(forest: RandomForestRegressor, predictors: Floats) -> tuple[Floats, Floats]:
    """Return the mean of the trees, and the variance within their leaves and between them."""
    by_tree = list(zip(forest.estimators_, forest.apply(predictors).T, strict=True))
    means = np.array([tree.tree_.value[leaves, 0, 0] for tree, leaves in by_tree])
    within = np.mean([tree.tree_.impurity[leaves] for tree, leaves in by_tree], axis=0)
    return means.mean(axis=0), np.maximum(within + means.var(axis=0), 1e-12)


def forest_forecasts(
    chips: Chips, folds: Folds, held_out: HeldOut, target: int, bounds: Target
) -> Forecasts:
    """Return a forest's calibrated forecasts for the held-out labels of one target."""
    predictors, labels, row_folds = _training_rows(chips, folds)
    held_out = held_out.where(~np.isnan(held_out.labels[:, target]))
    mean, variance = np.empty((2, len(held_out)), np.float32)
    for fold in np.unique(held_out.fold):
        rows = ~np.isnan(labels[:, target])
        if (rows & (row_folds != fold)).any():  # One of several targets may lie in a single fold.
            rows &= row_folds != fold
        forest = RandomForestRegressor(
            **forest_settings(predictors[rows]), min_samples_leaf=LEAF_SIZE
        )
        forest.fit(predictors[rows], labels[rows, target])
        is_tested = held_out.fold == fold
        mean[is_tested], variance[is_tested] = _moments(
            forest, forest_inputs(held_out.predictors[is_tested], chips)
        )

    def forecast(factor: float) -> Forecasts:
        widened = variance * factor**2
        mixture = Mixture(normal_knots(mean, widened)[None])
        bounded = replace(mixture, low=bounds.low, high=bounds.high)
        return Forecasts(held_out.labels[:, target], mean, widened, bounded)

    return forecast(spread_factor(forecast))
