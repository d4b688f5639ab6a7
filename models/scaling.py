"""How predictors and labels are standardised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Scaling:
    """Values are standardised as (value − centre) / scale, per channel."""

    centre: Sequence[float]
    scale: Sequence[float]
    categories: Mapping[int, Sequence[float]] = field(default_factory=dict)
    """The codes of each channel that holds categories. It becomes a 0 or 1 for each code instead."""
