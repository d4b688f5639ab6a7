"""Tell what kind of thing a band holds, where the file's tags are incomplete or misleading."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ...support.arrays import Floats

_RAIN_UNITS = re.compile(r"(?i)\b(mm|in|inch(es)?|kg ?/?m)")


def is_transparency(sample: Floats) -> bool:
    """Return whether a band that is tagged as alpha really is one, given a sample of its values.

    Most visible pixels of an alpha band are fully opaque. GDAL also gives that tag to the fourth
    band of an aerial photo, which is near infrared.
    """
    visible = sample[sample > 0]
    return bool(4 * np.count_nonzero(visible == visible.max(initial=0)) >= visible.size)


def may_be_an_image(dataset: Any) -> bool:
    """Return False for weather fields, in which 0 in every band is common and real."""
    is_rain = any(_RAIN_UNITS.search(units or "") for units in dataset.units)
    return dataset.driver not in ("netCDF", "GRIB", "MEM") and not is_rain
