"""Compare a scene's values with those that the models were trained on."""

from __future__ import annotations

import numpy as np

from ...jobs.errors import Refusal
from ..support.arrays import Floats
from .scene import Scene

_FAR_FACTOR = 30
"""A median is far off if it is this many times larger or smaller than in training.

Its absolute value is compared with the band's mean absolute value in training.
"""


def check_units(scene: Scene, pixels: Floats) -> None:
    """Refuse a scene whose `pixels`, given as (band, pixel), seem to be in the wrong units.

    That is so if the median lies outside the training range in at least half of a model's bands, or
    if it lies outside and is far off in any one band.
    """
    for model, channels, raster in scene.readings:
        outside = list[str]()
        bands_compared = 0
        is_any_far = False
        for band, channel in zip(model.card.bands, channels, strict=True):
            values = pixels[channel][~np.isnan(pixels[channel])]
            if band.range is None or not values.size:
                continue
            bands_compared += 1
            low, median, high = np.percentile(values, (1, 50, 99)).tolist()
            # A band that was constant in training must not be refused for a rounding error.
            slack = 1e-5 * abs(band.range.size)
            if not band.range.low - slack <= median <= band.range.high + slack:
                is_far = (
                    not band.range.size / _FAR_FACTOR
                    <= abs(median)
                    <= band.range.size * _FAR_FACTOR
                )
                is_any_far |= is_far
                line = (
                    f"band {band.name or raster.bands[channel % raster.count]} runs from {low:.4g} to "
                    f"{high:.4g} here, and ran from {band.range.low:.4g} to {band.range.high:.4g} "
                    "in training"
                )
                if is_far:  # The message shows only the first few bands.
                    outside.insert(0, line)
                else:
                    outside.append(line)
        if outside and (is_any_far or 2 * len(outside) >= bands_compared):
            raise Refusal(
                f"{raster.name} seems to be in other units than {model.name} was trained on: "
                f"{'; '.join(outside[:3])}. Scale it like the training data, for example with "
                "the algorithm Stack bands, or set ALLOW_OUT_OF_RANGE."
            )


def share_outside(scene: Scene, pixels: Floats) -> float | None:
    """Return the share of the pixels that have a band outside its training range.

    Return None if the models state no training ranges.
    """
    outside = [
        (pixels[channel] < band.range.low) | (pixels[channel] > band.range.high)
        for model, channels, _ in scene.readings
        for band, channel in zip(model.card.bands, channels, strict=True)
        if band.range
    ]
    return float(np.any(outside, axis=0).mean()) if outside else None
