"""Calibrate the probabilities of classes: one factor on the logits, and an offset for each class.

That is bias-corrected temperature scaling (Alexandari et al. 2020). It is fitted by the Brier score,
which a few mislabelled fields cannot dominate. Few labels could be fitted by chance, so both parts
are held near neutral, the more so the fewer independent labels there are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ..data.held_out import HeldOut
from ..support.arrays import Floats, Integers

_MOST_LABELS = 20_000

_UNITS_PER_BLOCK = 50
"""A block of ground counts as at most this many independent labels."""

_SHARPNESS_SD, _OFFSET_SD = 1.0, 0.4
"""Before any label is seen, the log of the factor and the offsets are expected within about these."""

_BRIER_SCALE = 2
"""Near its minimum, a log-likelihood curves about this many times as much as the Brier score."""


@dataclass(frozen=True)
class LogitCalibration:
    sharpness: float
    offsets: Floats

    @classmethod
    def none(cls, classes: int) -> LogitCalibration:
        return cls(1, np.zeros(classes))

    def __call__(self, logits: Floats) -> Floats:
        """Return calibrated logits. The classes are on the last axis."""
        return logits * self.sharpness + self.offsets

    def times(self, factor: float) -> LogitCalibration:
        return LogitCalibration(self.sharpness * factor, self.offsets * factor)


def _fit(logits: Floats, truth: Integers, independent: float) -> LogitCalibration:
    """Fit logits of (label, class) to labels that count as this many `independent` ones."""
    step = 1 + len(truth) // _MOST_LABELS
    logits, is_true = logits[::step].astype(float), np.eye(logits.shape[1])[truth[::step]]
    weight = _BRIER_SCALE * independent / len(logits)
    prior_sds = np.r_[_SHARPNESS_SD, np.full(logits.shape[1], _OFFSET_SD)]

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        scaled = logits * np.exp(parameters[0])
        probabilities = softmax(scaled + parameters[1:], axis=1)
        errors = probabilities - is_true
        by_logit = (
            2 * probabilities * (errors - (errors * probabilities).sum(axis=1, keepdims=True))
        )
        gradient = weight * np.r_[(by_logit * scaled).sum(), by_logit.sum(axis=0)]
        loss = weight * np.square(errors).sum() + np.square(parameters / prior_sds).sum() / 2
        return float(loss), gradient + parameters / prior_sds**2

    bounds = [(-3, 1)] + [(None, None)] * logits.shape[1]
    found = minimize(loss_and_gradient, np.zeros(len(prior_sds)), jac=True, bounds=bounds).x
    return LogitCalibration(float(np.exp(found[0])), found[1:])


def calibrated_out_of_fold(
    logits: Floats, truth: Integers, held_out: HeldOut
) -> tuple[LogitCalibration, Floats]:
    """Return the calibration from all labels, and each fold's probabilities by one from the others."""

    def fit(rows: Integers) -> LogitCalibration:
        units, blocks = (len(np.unique(own[rows])) for own in (held_out.unit, held_out.block))
        return _fit(logits[rows], truth[rows], min(units, _UNITS_PER_BLOCK * blocks))

    whole = fit(np.arange(len(truth)))
    tested = np.empty(logits.shape)
    for fold in np.unique(held_out.fold):
        is_own = held_out.fold == fold
        calibration = whole if is_own.all() else fit(np.flatnonzero(~is_own))
        tested[is_own] = softmax(calibration(logits[is_own]), axis=1)
    return whole, tested
