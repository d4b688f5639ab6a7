"""Fit the spatial correlation of a regression's errors, from its held-out labels."""

from __future__ import annotations

import math

import numpy as np
from msgspec import structs

from ....models.format.card import Errors
from ...data.chips import Chips
from ...data.folds import LEAST_LABELS
from ...data.held_out import HeldOut
from ...statistics.correlation.held_out import pairs_of
from ...statistics.moments import change_variance
from ...support.arrays import Floats, Integers

_LEAST_BLOCKS = 3
_MOST_ERROR = 4
"""In the persistence, errors are clipped at this many standard deviations."""

_MOST_PERSISTENCE = 0.95


def _departures(means: Floats, held_out_by: Integers) -> Floats:
    """Return departures of a member from the ensemble's mean, as (target, label).

    They are measured among the members that did not hold the label out. That member's own would be
    too large, because the others have learnt the label.
    """
    count = len(means)
    if count < 3:
        return np.zeros(means.shape[1:])
    own, other = (
        np.take_along_axis(means, member[None, None], 0)[0]
        for member in (held_out_by, (held_out_by + 1) % count)
    )
    departures: Floats = other - (means.sum(axis=0) - own) / (count - 1)
    return departures * (count - 1) / math.sqrt(count * (count - 2))


def error_correlations(
    chips: Chips, shared: HeldOut, means: Floats, variances: Floats
) -> list[Errors]:
    """Fit how each target's errors are correlated, for the ensemble and for one member.

    A held-out error comes from one member. A part of it is that member's departure from the
    ensemble's mean. This part averages out in the ensemble, so it is left out there.
    `means` and `variances` are every member's at the `shared` labels, as (member, target, label).
    """
    held_out_by = shared.member[None, None]
    member_sd = np.sqrt(np.take_along_axis(variances, held_out_by, 0)[0])
    departures = _departures(means, shared.member)
    ensemble_sd = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
    errors = np.take_along_axis(means, held_out_by, 0)[0] - shared.labels.T

    correlations = []
    for target, is_known in enumerate(~np.isnan(errors)):
        pairs, unit = pairs_of(chips, shared.where(is_known))
        rows = target, is_known
        of_ensemble = pairs.fit(errors[rows], ensemble_sd[rows], departures[rows])
        correlations.append(Errors(unit, of_ensemble, pairs.fit(errors[rows], member_sd[rows])))
    return correlations


def with_persistence(
    errors: Errors, chips: Chips, dated: HeldOut, residuals: Floats, sds: Floats
) -> Errors:
    """Return a target's errors with how they persist, if enough label units have two dates.

    `residuals` and `sds` are those of the labels in `dated`. The persistence is lowered by twice
    its standard error, which keeps the errors of a change on the safe side.
    """
    known = np.flatnonzero(~np.isnan(residuals))
    known = known[np.lexsort((dated.scene[known], dated.unit[known]))]
    is_pair = (np.diff(dated.unit[known]) == 0) & (np.diff(dated.scene[known]) != 0)
    first, second = known[:-1][is_pair], known[1:][is_pair]
    blocks = np.unique(dated.block[first], return_inverse=True)[1]
    if len(np.unique(dated.unit[first])) < LEAST_LABELS or blocks.max() < _LEAST_BLOCKS - 1:
        return errors
    standardised = (residuals / sds).clip(-_MOST_ERROR, _MOST_ERROR)
    a, b = standardised[first], standardised[second]
    products, squares = np.bincount(blocks, a * b), np.bincount(blocks, (a * a + b * b) / 2)
    estimate = products.sum() / max(squares.sum(), 1e-30)
    error = np.sqrt(np.square(products - estimate * squares).sum()) / max(squares.sum(), 1e-30)
    persistence = float(
        np.clip(np.sign(estimate) * max(0, abs(estimate) - 2 * error), -1, _MOST_PERSISTENCE)
    )
    change_sds = np.sqrt(change_variance(sds[first] ** 2, sds[second] ** 2, persistence))
    pairs, _ = pairs_of(chips, dated.where(first))
    change = pairs.fit(residuals[second] - residuals[first], change_sds)
    return structs.replace(errors, persistence=round(persistence, 4), change=change)
