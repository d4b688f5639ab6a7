"""Merge members' means and variances into the ensemble's."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ..support.arrays import Floats


def merge_moments(
    means: Floats, variances: Floats | None, roles: Collection[str], doubt: Floats | None = None
) -> dict[str, Floats]:
    """Return the ensemble's layers that `roles` names: mean, aleatoric, epistemic, variance or sd.

    The members' means mᵢ and variances vᵢ have the shape (member, target, …). The last targets,
    such as probabilities, may have a mean and no variance.

    By the law of total variance, the variance is mean(vᵢ) + mean((mᵢ − mean(m))²). The first term
    is aleatoric and the second is epistemic. Differences from the first member are taken before
    anything is summed, so values far from zero lose no digits. A pixel that is NaN in any member
    is NaN in every layer. `doubt` is further epistemic variance, which the members do not show.
    """
    deviations = means - means[0]
    mean_deviation = deviations.mean(axis=0)
    layers: dict[str, Floats] = {}
    if variances is not None:
        aleatoric = variances.mean(axis=0)
        missing = np.isnan(mean_deviation[: len(aleatoric)] + aleatoric)
        if missing.any():
            mean_deviation[: len(aleatoric)][missing] = aleatoric[missing] = np.nan
        layers["aleatoric"] = aleatoric
    layers["mean"] = means[0] + mean_deviation
    needs_epistemic = any(role not in layers for role in roles)
    if needs_epistemic:
        deviations -= mean_deviation
        layers["epistemic"] = np.square(deviations, out=deviations).mean(axis=0)
        if doubt is not None:
            layers["epistemic"] += doubt
        if variances is not None:
            layers["variance"] = aleatoric + layers["epistemic"][: len(aleatoric)]
    if "sd" in roles:
        layers["sd"] = np.sqrt(layers["variance"])
    return {role: layers[role] for role in roles}


def change_variance(before: Floats, after: Floats, persistence: Floats | float) -> Floats:
    """Return the variance of a difference, from two variances and the correlation of their errors."""
    variance: Floats = before + after - 2 * persistence * np.sqrt(before * after)
    return variance
