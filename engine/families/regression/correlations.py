"""Fit the spatial correlation of a regression's errors, from its held-out labels."""

from __future__ import annotations

import math

import numpy as np

from ....models.format.card import Errors
from ...data.chips import Chips
from ...data.held_out import HeldOut
from ...io.rasters.ground import Ground
from ...statistics.correlation.fitting import Pairs
from ...support.arrays import Floats, Integers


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

    grids = {scene: chips.grids[scene] for scene in set(shared.scene.tolist())}
    in_metres = all(grid.pixel_size for grid in grids.values())
    pixel_sizes = np.ones((max(grids) + 1, 2)) / chips.cell
    if in_metres:
        for scene, grid in grids.items():
            pixel_sizes[scene] = Ground(grid, nodes=3).steps(grid.window)
    places = shared.place[:, ::-1] * pixel_sizes[shared.scene]
    pixel_size = float(pixel_sizes[shared.scene[0]].min()) * chips.cell

    correlations = []
    for target, is_known in enumerate(~np.isnan(errors)):
        pairs = Pairs(places[is_known], shared.scene[is_known], pixel_size)
        rows = target, is_known
        of_ensemble = pairs.fit(errors[rows], ensemble_sd[rows], departures[rows])
        of_member = pairs.fit(errors[rows], member_sd[rows])
        correlations.append(Errors("metre" if in_metres else "pixel", of_ensemble, of_member))
    return correlations
