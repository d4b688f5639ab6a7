"""The tensors that a model in TerraSigma's own form takes and gives.

Their names are part of the model format. Each has the shape (batch, channel, row, column).
"""

from __future__ import annotations

PREDICTORS = "predictors"
MEANS = "member_means"
VARIANCES = "member_variances"
QUANTILES = "member_quantiles"

SHAPE = ("batch", None, "rows", "columns")
"""The shape that a graph declares for its outputs."""

TRIAL_SIZES = (64, 128, 256, 512)
"""The sides of the tiles on which a model is tried, if it does not fix its own tile size."""
