"""The parameters of `uncertaintymap`, which shows a map's values and their uncertainty at once."""

from __future__ import annotations

from dataclasses import dataclass

from .job import parameter
from .kinds import RasterDestination, RasterInput
from .layers import WritesRasters
from .sample import band_parameter


@dataclass(frozen=True)
class UncertaintyMap(WritesRasters):
    id = "uncertaintymap"
    title = "Show value and uncertainty"
    help = (
        "This algorithm makes one map of both the values and their uncertainty, to print. Four "
        "colours stand for the values, and each fades towards grey as the error bar grows. The "
        "legend gives the numbers."
    )
    example = (
        "Give a biomass map and its variance. Strong colours then show where it can be trusted."
    )

    mean: str = parameter(RasterInput(), "Mean", "Give the map to show.", required=True)
    variance: str = parameter(
        RasterInput(), "Total variance", "Give the total variance of the map.", required=True
    )
    band: int = band_parameter()
    output: str = parameter(
        RasterDestination(),
        "Value and uncertainty",
        "This is a map of up to twelve classes, with their colours and their legend.",
        required=True,
    )
