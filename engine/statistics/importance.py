"""Permutation importance (Breiman 2001): how much a model needs each of its predictors."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ..support.arrays import Mask


def permutation_importance(
    groups: Mapping[str, Mask], loss_with: Callable[[Mask], float]
) -> dict[str, float]:
    """Return by how many percent the loss rises when each group of predictors is made useless.

    A group is a mask over the predictors. `loss_with` gives the held-out loss when the predictors
    in a mask have been replaced by those of other samples.
    """
    if not groups:
        return {}
    nothing_replaced = np.zeros_like(next(iter(groups.values())))
    usual_loss = loss_with(nothing_replaced)
    return {
        name: 100 * (loss_with(mask) - usual_loss) / abs(usual_loss)
        for name, mask in groups.items()
    }
