"""Compare a scene's values with those that the models were trained on."""

from __future__ import annotations

import numpy as np

from ...jobs.errors import Refusal
from ..support.arrays import Floats
from .scene import Scene

_FAR = 30


def check_units(scene: Scene, pixels: Floats) -> None:
    """Refuse `pixels`, as (band, pixel), that look as if they were in other units."""
    for model, channels in zip(scene.ensemble.models, scene.channels, strict=True):
        outside, known, far = list[str](), 0, False
        for band, channel in zip(model.card.bands, channels, strict=True):
            values = pixels[channel][~np.isnan(pixels[channel])]
            if band.range is None or not values.size:
                continue
            known += 1
            low, median, high = np.percentile(values, (1, 50, 99)).tolist()
            # A band that was constant in training must not be refused over a rounding.
            slack = 1e-5 * abs(band.range.size)
            if not band.range.low - slack <= median <= band.range.high + slack:
                is_far = not band.range.size / _FAR <= abs(median) <= band.range.size * _FAR
                far |= is_far
                line = (
                    f"band {band.name or scene.raster.bands[channel]} runs from {low:.4g} to "
                    f"{high:.4g} here, and ran from {band.range.low:.4g} to {band.range.high:.4g} "
                    "in training"
                )
                outside.insert(0 if is_far else len(outside), line)
        if outside and (far or 2 * len(outside) >= known):
            raise Refusal(
                f"{scene.raster.name} seems to be in other units than {model.name} was trained on: "
                f"{'; '.join(outside[:3])}. Scale it as the training data was (stack can), or set "
                "ALLOW_OUT_OF_RANGE."
            )


def share_outside(scene: Scene, pixels: Floats) -> float | None:
    """The share of the pixels with a band outside the training range, if that is known."""
    outside = [
        (pixels[channel] < band.range.low) | (pixels[channel] > band.range.high)
        for model, channels in zip(scene.ensemble.models, scene.channels, strict=True)
        for band, channel in zip(model.card.bands, channels, strict=True)
        if band.range
    ]
    return float(np.any(outside, axis=0).mean()) if outside else None
