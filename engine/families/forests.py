"""What the random forests of all families share. Each report shows one beside the networks."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.chips import Chips
from ..support.arrays import Floats
from ..support.threads import cores

TREES, LABELS_PER_TREE = 100, 3000
SAMPLED_PIXELS = 100_000

_BANDS_PER_SPLIT = 4, 24
"""A split chooses among a third of the bands, within these limits."""


def forest_inputs(predictors: Floats, chips: Chips) -> Floats:
    """Return predictors of (label, band), with a column of 0 or 1 for each category."""
    numeric = np.delete(predictors, list(chips.categories), axis=1)
    flags = [
        predictors[:, [band]] == np.array(codes, np.float32)
        for band, codes in chips.categories.items()
    ]
    return np.hstack([numeric, *flags])


def forest_settings(inputs: Floats) -> dict[str, Any]:
    """Return scikit-learn's settings for a forest that learns from these `forest_inputs`."""
    labels, bands = inputs.shape
    return {
        "n_estimators": TREES,
        "max_features": min(bands, int(np.clip(bands // 3, *_BANDS_PER_SPLIT))),
        "max_samples": min(LABELS_PER_TREE, labels),
        "n_jobs": cores(),
        "random_state": 0,
    }
