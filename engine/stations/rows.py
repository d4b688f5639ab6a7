"""A table of forecasts as numbers: what is read from it, whatever is then derived."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from scipy.special import ndtri

from ...jobs.errors import Refusal
from ...models.format.station_card import Columns
from ..io.rasters.grid import transform_points
from ..io.tables.dates import dates
from ..io.tables.fields import MISSING, field_key
from ..io.tables.table import Table, read_table
from ..support.arrays import Floats, Integers

PLACE_FIELDS = {
    "longitude": ("longitude", "lon", "long", "lng"),
    "latitude": ("latitude", "lat"),
    "height": ("elevation", "elev", "altitude", "alt"),
}


def _names(columns: Columns) -> list[str]:
    single = columns.observation, columns.date, columns.mean, columns.sd, columns.variance
    return [
        *filter(None, (*single, columns.station, columns.lead)),
        *columns.members,
        *columns.predictors,
    ]


def plain_id(station: str) -> str:
    """Spreadsheets drop an id's leading zeros, and may give it decimals."""
    return re.sub(r"^0*(\d+?)(\.0*)?$", r"\1", station).casefold()


@dataclass(frozen=True)
class Rows:
    table: Table
    columns: Columns

    @classmethod
    def read(cls, source: str, columns: Columns) -> Rows:
        table = read_table(source, _names(columns))
        if not len(table):
            raise Refusal(f"{table.name} has no rows below its header.")
        return cls(table, columns)

    def has(self, field: str) -> bool:
        return field_key(field) in map(field_key, self.table.columns.column_names)

    def numbers(self, field: str) -> Floats:
        values = self.table.numbers(field)
        return np.where(values == self.columns.nodata, np.nan, values)

    @cached_property
    def observed(self) -> Floats:
        return self.numbers(self.columns.observation)

    @cached_property
    def dates(self) -> NDArray[np.datetime64]:
        field = self.table.field(self.columns.date)
        return dates(self.table.columns[field], field, self.table.name)

    @cached_property
    def members(self) -> Floats:
        """(member, row). A member that the table lacks is missing, as long as most are there."""
        fields = self.columns.members
        enough = 2 * sum(map(self.has, fields)) > len(fields)
        lacking = np.full(len(self.table), np.nan)
        return np.array(
            [lacking if enough and not self.has(f) else self.numbers(f) for f in fields], np.float32
        )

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
                f"{field} in {self.table.name} has negative values, such as {np.nanmin(spread):g}, "
                "so it is no spread; check the field, and NODATA."
            )
        return self.numbers(columns.mean or ""), spread if columns.sd else np.sqrt(spread)

    def raw_quantiles(self, levels: Sequence[float], rows: Integers) -> Floats:
        """Of the raw ensemble, as (level, row)."""
        if self.columns.members:
            return member_quantiles(self.members[:, rows], levels)
        mean, sd = self.moments
        quantiles: Floats = mean[rows] + np.outer(ndtri(levels), np.nan_to_num(sd[rows]))
        return quantiles

    @cached_property
    def stations(self) -> tuple[list[str], Integers]:
        """The distinct ids, with "" for none, and each row's place among them."""
        if not self.columns.station:
            return [""], np.zeros(len(self.table), int)
        column = self.table.columns[self.table.field(self.columns.station)]
        values = pc.unique(column)
        ids = ["" if value is None else str(value).strip() for value in values.to_pylist()]
        ids = ["" if text.casefold() in MISSING else text for text in ids]
        return ids, pc.index_in(column, values).to_numpy()

    def place_field(self, what: str) -> str | None:
        return next((self.table.field(name) for name in PLACE_FIELDS[what] if self.has(name)), None)

    def place(self, what: str) -> Floats | None:
        """`longitude`, `latitude` or `height`, from a field of that name or from the geometry."""
        if field := self.place_field(what):
            return self.numbers(field)
        if what == "height" or self.table.geometries is None or not self.table.crs:
            return None
        return self._degrees[what == "latitude"]

    @cached_property
    def _degrees(self) -> tuple[Floats, Floats]:
        x, y = shapely.bounds(shapely.centroid(self.table.geometries))[:, :2].T
        places, index = np.unique(x + 1j * y, return_inverse=True)
        known, found = ~np.isnan(places), np.full((2, len(places)), np.nan)
        if known.any():
            found[:, known] = transform_points(
                self.table.crs, CRS.from_epsg(4326), places.real[known], places.imag[known]
            )
        found[np.isinf(found)] = np.nan
        return found[0, index], found[1, index]


def moments_of(members: Floats) -> tuple[Floats, Floats]:
    """Of the members that are there. One alone has no standard deviation."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.nanmean(members, axis=0, dtype=float), np.nanstd(members, axis=0, ddof=1)


def member_quantiles(members: Floats, levels: Sequence[float]) -> Floats:
    """Of the empirical distribution of the members that are there."""
    places = np.outer(levels, (~np.isnan(members)).sum(axis=0)).astype(int)
    return np.take_along_axis(np.sort(members, axis=0), places, 0)
