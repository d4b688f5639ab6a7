"""How predictors and labels are standardised."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Scaling:
    """Values are standardised as (value − centre) / scale, per channel."""

    centre: Sequence[float]
    scale: Sequence[float]
