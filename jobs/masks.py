"""The parameters that `zonal`, `sample` and `estimate` share: the mask, and the intervals' level."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .errors import Refusal
from .job import parameter
from .kinds import Number, Numbers, RasterInput


def mask_parameter() -> Any:
    return parameter(
        RasterInput(),
        "Mask",
        "Give a raster such as a forest map, on any grid. The ground where it is 0 or nodata is "
        "left out.",
    )


def mask_values_parameter() -> Any:
    return parameter(
        Numbers(),
        "Values to keep in the mask",
        "If the mask is a class map, give the codes of the classes that count. If this is empty, "
        "every value except 0 counts.",
        advanced=True,
    )


def level_parameter() -> Any:
    return parameter(
        Number(0.5, 0.999),
        "Level of the intervals",
        "This is the probability that an interval holds the truth, as a fraction.",
        default=0.95,
        advanced=True,
    )


def check_mask(mask: str | None, values: Sequence[float] | None) -> None:
    if values and not mask:
        raise Refusal("MASK_VALUES needs a raster as MASK.")
