"""Which area a map's values refer to, such as the hectare in Mg/ha. A total needs to know that."""

from __future__ import annotations

import re

from ...jobs.errors import Refusal
from ..io.rasters.reading import Raster

M2_PER_HECTARE = 10_000

_PER_PATTERNS = {
    "hectare": r"/ ?(ha|hectare)\b|\bha ?\^?[-⁻][1¹]|per (ha|hectare)\b",
    "m2": r"/ ?m\^?[2²]|\bm ?\^?[-⁻][2²]|per m\^?[2²]",
    "pixel": r"(/|per) ?pixel",
}
"""For each choice of PER, a pattern for the ways in which a map's units can say it."""


def area_per_value(chosen: str | None, raster: Raster) -> str | None:
    """Return the area that each value is for: "hectare", "m2", "pixel", or None if unknown.

    It is the user's PER, or else comes from the map's units.
    """
    units = raster.units[0] or ""
    stated = next(
        (per for per, pattern in _PER_PATTERNS.items() if re.search(pattern, units, re.IGNORECASE)),
        None,
    )
    if chosen and stated and chosen != stated:
        raise Refusal(f"PER is {chosen}, but {raster.name} is in {units}; leave PER empty.")
    per = chosen or stated
    if per in ("hectare", "m2") and raster.grid.pixel_size is None:
        if chosen:
            raise Refusal(f"{raster.name} has no CRS, so its pixels have no area; assign it one.")
        return None
    return per


def total_units(units: str | None, per: str | None) -> str | None:
    """Return the map's units without their area: Mg for Mg/ha, and kg/yr for kg/m²/yr."""
    if not (units and per):
        return None
    pattern = rf"[\s·*.]*(?:{_PER_PATTERNS[per]})"
    return re.sub(pattern, "", units, count=1, flags=re.IGNORECASE).strip()
