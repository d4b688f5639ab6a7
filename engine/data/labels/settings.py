"""Where a job's labels come from. `jobs/labels.py` explains each setting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class LabelSettings:
    """Either label rasters with their quality, or a layer of points or plots with its fields."""

    labels: Sequence[str]
    points: str | None
    field: Sequence[str]
    quality: Sequence[str]
    min_quality: float
    points_crs: str | None = None
