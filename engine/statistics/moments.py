"""Merge members' means and variances into the ensemble's."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ..support.arrays import Floats


def merge_moments(
    means: Floats, variances: Floats | None, roles: Collection[str]
) -> dict[str, Floats]:
    """The layers named by `roles`, from arrays of (member, target, …).

    By the law of total variance, total = mean(vᵢ) + mean((mᵢ − mean(m))²). Differences from the
    first member are taken before anything is summed, so values far from zero lose no digits.
    A pixel that is NaN in any member is NaN in every layer. Further targets, such as
    probabilities, may have a mean and no variance.
    """
    deviations = means - means[0]
    shift = deviations.mean(axis=0)
    layers: dict[str, Floats] = {}
    if variances is not None:
        aleatoric = variances.mean(axis=0)
        missing = np.isnan(shift[: len(aleatoric)] + aleatoric)
        if missing.any():
            shift[: len(aleatoric)][missing] = aleatoric[missing] = np.nan
        layers["aleatoric"] = aleatoric
    layers["mean"] = means[0] + shift
    if set(roles) - set(layers):
        deviations -= shift
        layers["epistemic"] = np.square(deviations, out=deviations).mean(axis=0)
        if variances is not None:
            layers["variance"] = aleatoric + layers["epistemic"][: len(aleatoric)]
    if "sd" in roles:
        layers["sd"] = np.sqrt(layers["variance"])
    return {role: layers[role] for role in roles}
