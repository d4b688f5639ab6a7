"""int8 clips what lies beyond the samples that it was calibrated on, so such tiles run in float."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ...models.model import PREDICTORS
from ...models.quantisation import HEADROOM
from ...models.sessions import Tensors
from ..arrays import Floats
from .runtime import Run

_SHARE = 0.002
"""Of a tile's pixels. Nearly every tile of a real scene has a few bright ones."""

_STRIDE = 5


class Guarded:
    def __init__(self, narrow: Run, open_wide: Callable[[], Run], calibration: Floats) -> None:
        pixels = calibration.reshape(len(calibration), -1)
        low, high = (
            extreme.reduce(pixels, axis=1)[:, None, None] for extreme in (np.fmin, np.fmax)
        )
        slack = (HEADROOM - 1) * (high - low)
        self._low, self._high = low - slack, high + slack
        self._narrow, self._open_wide = narrow, open_wide
        self._wide: Run | None = None
        self._lock = threading.Lock()

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        sample = tensors[PREDICTORS][..., ::_STRIDE, ::_STRIDE]
        # A band that the samples lacked has NaN for limits, and every value is beyond those.
        beyond = ~((sample >= self._low) & (sample <= self._high) | np.isnan(sample))
        if beyond.any(axis=1).mean() <= _SHARE:
            return self._narrow(tensors)
        with self._lock:
            wide = self._wide = self._wide or self._open_wide()
        return wide(tensors)
