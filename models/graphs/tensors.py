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
