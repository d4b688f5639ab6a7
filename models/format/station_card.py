"""The card of a model for station tables. The rules of `card.py` hold for it too."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from .card import FORMAT, Range, Real, Scores, Target

OUTPUTS = ("mean", "variance", "quantiles")
MEAN, SD, STATION, LEAD = range(4)
"""The first channels of `predictors`. The station is its place in the card's list, from 1, or 0."""


class Columns(Struct, frozen=True):
    """The fields that a table has."""

    observation: str
    date: str
    members: list[str]
    mean: str | None
    sd: str | None
    variance: str | None
    station: str | None
    lead: str | None
    predictors: list[str]
    nodata: Real


class Features(Struct, frozen=True):
    """What is derived from them, besides the ensemble's mean and standard deviation."""

    root: bool
    """Whether forecasts are fed as their square roots."""
    members: list[str]
    """Those that are fed one by one."""
    place: list[Literal["longitude", "latitude", "height"]]
    season: bool
    hour: bool


class StationCard(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    kind: Literal["station"] = "station"
    columns: Columns
    features: Features
    stations: list[str]
    ranges: dict[str, Range]
    """In training, by field."""
    target: Target
    distribution: Literal["normal", "quantile"]
    blend: dict[str, Real]
    """The weight of each method."""
    rows: int
    scores: dict[str, Scores]
    """On the latest dates, held out, by method."""

    def __post_init__(self) -> None:
        columns = self.columns
        if not columns.members and not (columns.mean and (columns.sd or columns.variance)):
            raise ValueError("it names no forecast")
        if not set(self.features.members) <= set(columns.members):
            raise ValueError("it feeds members that it does not read")
