"""Read a table of station forecasts as arrays, with one value for each row.

Here a member is one forecast of the weather ensemble, and the raw ensemble is the forecast before
any correction. `features.py` derives a model's inputs from these arrays.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from scipy.special import ndtri

from ...jobs.errors import Refusal
from ...models.format.card import Range
from ...models.format.station_card import Columns, StationCard
from ..io.assumptions import current_assumptions
from ..io.rasters.grid import transform_points
from ..io.tables.coordinates import LATITUDE_NAMES, LONGITUDE_NAMES
from ..io.tables.dates import dates
from ..io.tables.fields import MISSING, matching_fields
from ..io.tables.missing import is_any_of
from ..io.tables.table import Table, read_table
from ..support.arrays import Floats, Integers, Mask
from . import fills

PLACE_FIELDS = {
    "longitude": LONGITUDE_NAMES,
    "latitude": LATITUDE_NAMES,
    "height": ("elevation", "elev", "altitude", "alt"),
}
"""The field names by which each coordinate of a station is recognised."""


def _field_names(columns: Columns) -> list[str]:
    """Return the names of all the fields that `columns` refers to."""
    single = columns.observation, columns.date, columns.mean, columns.sd, columns.variance
    return [
        *filter(None, (*single, columns.station, columns.lead)),
        *columns.members,
        *columns.predictors,
    ]


def normalised_id(station: str) -> str:
    """Return a station's id in lower case. A whole number loses its leading zeros and any ".0".

    Spreadsheets drop an id's leading zeros and may give it decimals, so 007, 7 and 7.0 must match.
    """
    return re.sub(r"^0*(\d+?)(\.0*)?$", r"\1", station).casefold()


class Rows:
    """The rows of a table of forecasts. In its arrays of numbers, a missing value is NaN."""

    def __init__(self, table: Table, columns: Columns, card: StationCard | None = None) -> None:
        """`card` is that of the model which will correct the table. In training there is none."""
        self.table = table
        self.columns = columns
        """Which of the table's fields hold the observation, the date, the members, and so on."""
        self.found_fills: dict[str, list[float]] = {}
        """The fill values that have been recognised in each field that has been read."""
        self._ranges = card.ranges if card else {}
        self._fills_in_training = card.fills if card else {}
        self._assumptions = current_assumptions()

    @classmethod
    def read(cls, source: str, columns: Columns, card: StationCard | None = None) -> Rows:
        table = read_table(source, _field_names(columns), columns.date)
        if not len(table):
            raise Refusal(f"{table.name} has no rows below its header. Give a table of forecasts.")
        return cls(table, columns, card)

    def has(self, field: str) -> bool:
        """Return whether the table has this field."""
        return bool(matching_fields(field, self.table.columns.column_names))

    def numbers(self, field: str) -> Floats:
        """Return a field's values, with NaN in place of NODATA and of fill values."""
        values = self._without_nodata(field)
        if self._assumptions.nodata:
            return values
        return self._without_fills(field, values, self._is_fill(field, values))

    def _without_nodata(self, field: str) -> Floats:
        """Return a field's values, with NaN for those that the user or the card calls missing."""
        values = self.table.numbers(field)
        nodata = self.columns.nodata, *self.columns.more_nodata, *(self._assumptions.nodata or ())
        is_nodata = is_any_of(values, nodata)
        for value in np.unique(values[is_nodata]):
            self._assumptions.say(f"The value {value:.7g} in {self.table.name} means missing.")
        return np.where(is_nodata, np.nan, values)

    def _fill_codes(self, fields: Sequence[str], values: Floats) -> list[float]:
        """Return the fill values of some fields that hold the same quantity."""
        known = [code for field in fields for code in self._fills_in_training.get(field, ())]
        return fills.fill_codes(values, self._trained(fields), known)

    def _trained(self, fields: Sequence[str]) -> list[Range]:
        """Return the ranges that these fields had in training."""
        return [self._ranges[field] for field in fields if field in self._ranges]

    def _is_fill(self, field: str, values: Floats) -> Mask:
        """Return which values of a field are fill values. The members are judged elsewhere."""
        coordinates = {self.place_field(coordinate): coordinate for coordinate in PLACE_FIELDS}
        coordinate = coordinates.get(self.table.field(field))
        codes = fills.impossible_codes(values, coordinate) if coordinate else []
        if coordinate is None or (coordinate == "height" and self.columns.station):
            codes += self._fill_codes([field], values)
        is_fill = is_any_of(values, codes)
        if not is_fill.any():
            return is_fill
        if field == self.columns.observation:
            return is_fill & ~fills.agrees_with_forecast(values, self.moments[0])
        _, stations = self.stations
        describes_stations = coordinate == "height" or (
            field in self.columns.predictors
            and fills.is_constant_at_stations(values[~is_fill], stations[~is_fill])
        )
        return is_fill & ~fills.is_stations_own(values, stations) if describes_stations else is_fill

    def _without_fills(self, field: str, values: Floats, is_fill: Mask) -> Floats:
        """Return a field's values with NaN where `is_fill`, and tell the user about those."""
        for code in np.unique(values[is_fill]).tolist():
            place = "the members" if field in self.columns.members else f"the field {field}"
            self._assumptions.say_fill(code, f"{place} of {self.table.name}")
            self.found_fills[field] = sorted(
                {*self.found_fills.get(field, ()), float(f"{code:.7g}")}
            )
        return np.where(is_fill, np.nan, values)

    @cached_property
    def observed(self) -> Floats:
        return self.numbers(self.columns.observation)

    @cached_property
    def dates(self) -> NDArray[np.datetime64]:
        field = self.table.field(self.columns.date)
        return dates(self.table.columns[field], field, self.table.name)

    @cached_property
    def members(self) -> Floats:
        """The members' forecasts, with the shape (member, row).

        A member whose field the table lacks is all NaN, provided that the table has more than half
        of the members. Otherwise the table is refused.
        """
        fields = self.columns.members
        has_most = 2 * sum(map(self.has, fields)) > len(fields)
        missing = np.full(len(self.table), np.nan)
        values = [
            missing if has_most and not self.has(field) else self._without_nodata(field)
            for field in fields
        ]
        members = np.array(values, np.float32)
        if fields and not self._assumptions.nodata:
            codes = self._fill_codes(fields, members)
            others = np.where(is_any_of(members, codes), np.nan, members) if codes else members
            codes += fills.lone_member_codes(others, self._trained(fields))
            for field, member in zip(fields, members, strict=True):
                member[:] = self._without_fills(field, member, is_any_of(member, codes))
        return members

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The raw ensemble's mean and standard deviation."""
        columns = self.columns
        if columns.members:
            return moments_of(self.members)
        field = columns.sd or columns.variance or ""
        spread = self.numbers(field)
        if (spread < 0).any():
            raise Refusal(
                f"The field {field} in {self.table.name} has negative values, such as "
                f"{np.nanmin(spread):g}, so it cannot be a standard deviation or a variance. "
                "Check that it is the right field. If that number marks missing values, give it "
                "as NODATA."
            )
        sd = spread if columns.sd else np.sqrt(spread)
        return self.numbers(columns.mean or ""), sd

    def raw_quantiles(self, levels: Sequence[float], indices: Integers) -> Floats:
        """Return the raw ensemble's quantiles for the rows at `indices`, as (level, row).

        If the table has only a mean and a spread, they are those of a normal distribution.
        """
        if self.columns.members:
            return member_quantiles(self.members[:, indices], levels)
        mean, sd = self.moments
        quantiles: Floats = mean[indices] + np.outer(ndtri(levels), np.nan_to_num(sd[indices]))
        return quantiles

    @cached_property
    def stations(self) -> tuple[list[str], Integers]:
        """The distinct station ids, and each row's index in that list. A missing id is empty."""
        if not self.columns.station:
            return [""], np.zeros(len(self.table), int)
        column = self.table.columns[self.table.field(self.columns.station)]
        values = pc.unique(column)
        ids = ["" if value is None else str(value).strip() for value in values.to_pylist()]
        ids = ["" if text.casefold() in MISSING else text for text in ids]
        return ids, pc.index_in(column, values).to_numpy()

    def place_field(self, coordinate: str) -> str | None:
        """Return the field that holds the "longitude", "latitude" or "height", if there is one."""
        for name in PLACE_FIELDS[coordinate]:
            if self.has(name):
                return self.table.field(name)
        return None

    def place(self, coordinate: str) -> Floats | None:
        """Return each row's "longitude", "latitude" or "height", or None if the table lacks it.

        It comes from a field with a fitting name. Without one, the longitude and the latitude come
        from the geometries.
        """
        if field := self.place_field(coordinate):
            return self.numbers(field)
        if coordinate == "height" or self.table.geometries is None or not self.table.crs:
            return None
        longitude, latitude = self._degrees
        return latitude if coordinate == "latitude" else longitude

    @cached_property
    def _degrees(self) -> tuple[Floats, Floats]:
        """The longitude and the latitude of each geometry's centroid, or NaN where unknown."""
        x, y = shapely.bounds(shapely.centroid(self.table.geometries))[:, :2].T
        # Many rows share a place. Each place becomes a complex number, and is transformed once.
        places, index = np.unique(x + 1j * y, return_inverse=True)
        is_valid = ~np.isnan(places)
        degrees = np.full((2, len(places)), np.nan)
        if is_valid.any():
            degrees[:, is_valid] = transform_points(
                self.table.crs, CRS.from_epsg(4326), places.real[is_valid], places.imag[is_valid]
            )
        degrees[np.isinf(degrees)] = np.nan
        return degrees[0, index], degrees[1, index]


def moments_of(members: Floats) -> tuple[Floats, Floats]:
    """Return each row's mean and standard deviation over the members that are not missing.

    `members` has the shape (member, row). With a single member, the standard deviation is NaN.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.nanmean(members, axis=0, dtype=float), np.nanstd(members, axis=0, ddof=1)


def member_quantiles(members: Floats, levels: Sequence[float]) -> Floats:
    """Return the empirical quantiles of the members that are not missing, as (level, row)."""
    ranks = np.outer(levels, (~np.isnan(members)).sum(axis=0)).astype(int)
    return np.take_along_axis(np.sort(members, axis=0), ranks, 0)
