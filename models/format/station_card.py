"""The card of a model for station tables. The rules of `card.py` hold for it too."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from .card import FORMAT, Range, Real, Scores, Target

OUTPUTS = ("mean", "variance", "quantiles")
"""The names of the outputs of a station model's graph."""

MEAN, SD, STATION, LEAD = range(4)
"""The first channels of the graph's input, `predictors`.

They hold the forecast ensemble's mean and standard deviation, the station, and the lead time. The
station is given as its position in the card's list, counted from 1. An unknown station is 0.
"""


class Columns(Struct, frozen=True):
    """The names of the table's fields, by what they hold. `nodata` marks a missing value."""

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
    more_nodata: list[Real] = []
    """Further values that mark a missing value."""


class Features(Struct, frozen=True):
    """The model's inputs besides the forecast ensemble's mean and standard deviation."""

    root: bool
    """Whether the model gets the square roots of the forecasts."""
    members: list[str]
    """The fields of the forecast members that the model gets one by one."""
    place: list[Literal["longitude", "latitude", "height"]]
    season: bool
    """Whether the model gets the time of year."""
    hour: bool
    """Whether the model gets the time of day."""


class StationCard(Struct, frozen=True, kw_only=True):
    """What a model for station tables reads, how it was made, and how well it does."""

    format: int = FORMAT
    kind: Literal["station"] = "station"
    columns: Columns
    features: Features
    stations: list[str]
    ranges: dict[str, Range]
    """The range of each field's values in training."""
    target: Target
    distribution: Literal["normal", "quantile"]
    blend: dict[str, Real]
    """The weight of each method."""
    rows: int
    scores: dict[str, Scores]
    """Each method's scores on the latest dates, which were held out."""
    fills: dict[str, list[Real]] = {}
    """The fill values, such as -99, that were recognised in each field in training."""

    def __post_init__(self) -> None:
        columns = self.columns
        if not columns.members and not (columns.mean and (columns.sd or columns.variance)):
            raise ValueError("it names no forecast")
        if not set(self.features.members) <= set(columns.members):
            raise ValueError("it uses members that are not among its fields")
