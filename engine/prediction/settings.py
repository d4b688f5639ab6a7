"""The settings of a prediction that do not depend on the scene or the layers.

`jobs/predict.py` explains each setting.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...jobs.kinds import Box


@dataclass(frozen=True)
class PredictionSettings:
    models: Sequence[str]
    bands: Sequence[int] | None = None
    extent: Box | None = None
    mask: str | None = None
    tile_size: int | None = None
    overlap: int | None = None
    blend: str = "feather"
    precision: str = "auto"
    device: str = "auto"
    scheduler: str | None = None
    allow_out_of_range: bool = False
    cog: bool = False
    nodata: Sequence[float] | None = None
