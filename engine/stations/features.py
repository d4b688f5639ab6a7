"""Turn the rows of a table of forecasts into features, which are the inputs of a station model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...jobs.errors import Refusal
from ...models.format.card import Range
from ...models.format.station_card import Features
from ..support.arrays import Floats, Integers
from .rows import PLACE_FIELDS, Rows, member_quantiles, moments_of, normalised_id

_MOST_SINGLE_MEMBERS = 16
"""In an ensemble up to this size, each member is a feature.

The members of a larger ensemble are mostly alike. Only the two with the lowest errors are features
then, together with three quantiles of all the members.
"""

_SMALLER_UNITS_RATIO = 30
"""Values that are this many times smaller than the lowest in training may be in other units."""

_VALUES_FOR_THE_MEDIAN = 50_000
"""A longer field is thinned to at most this many values before its median is taken."""

_DAYS_PER_YEAR = 365.25


def choose_features(rows: Rows, root: bool) -> Features:
    """Return which features a model should use, judged from its training table.

    With `root`, the model gets the square roots of the forecasts.
    """
    columns = rows.columns
    members = columns.members
    if len(members) > _MOST_SINGLE_MEMBERS:
        errors = np.ma.masked_invalid(np.abs(rows.members - rows.observed))
        mean_errors = errors.mean(axis=1).filled(np.inf)
        members = [members[index] for index in sorted(np.argsort(mean_errors)[:2])]
    predictor_fields = set(map(rows.table.field, columns.predictors))
    coordinates = [
        coordinate
        for coordinate in PLACE_FIELDS
        if rows.place_field(coordinate) not in predictor_fields and _varies(rows.place(coordinate))
    ]
    dates = rows.dates[~np.isnat(rows.dates)]
    months = np.unique(dates.astype("datetime64[M]").astype(int) % 12)
    hours = np.unique(dates.astype("datetime64[h]").astype(int) % 24)
    return Features(
        root=root,
        members=members if len(columns.members) > 1 else [],
        place=coordinates,  # type: ignore[arg-type]
        # A seasonal cycle that is learnt from a part of the year would mislead in the rest of it.
        season=len(months) == 12,
        hour=len(hours) > 1,
    )


def _varies(values: Floats | None) -> bool:
    return values is not None and len(np.unique(values[~np.isnan(values)])) > 1


def station_numbers(rows: Rows, known: Sequence[str]) -> Integers:
    """Return the number of each row's station: its position in `known`, from 1, or 0 if unknown.

    An id without an exact match is compared in its normalised form, so that 7 matches 007. That
    counts only if a single known station matches.
    """
    by_id = {station: number for number, station in enumerate(known, 1)}
    by_normalised_id: dict[str, int] = {}
    for station, number in by_id.items():
        key = normalised_id(station)
        by_normalised_id[key] = 0 if key in by_normalised_id else number
    ids, station_of_row = rows.stations
    numbers = [
        by_id.get(station) or by_normalised_id.get(normalised_id(station), 0) for station in ids
    ]
    number_of_row: Integers = np.array(numbers)[station_of_row]
    return number_of_row


def _square_root(values: Floats) -> Floats:
    """Return the square roots. A negative value counts as zero."""
    return np.sqrt(np.maximum(values, 0))


def _cycle(rows: Rows, unit: str, length_in_days: float) -> tuple[Floats, Floats]:
    """Return the sine and the cosine of each row's time of year (`unit` "Y") or of day ("D")."""
    days = (rows.dates - rows.dates.astype(f"datetime64[{unit}]")) / np.timedelta64(1, "D")
    angle = 2 * np.pi * days / length_in_days
    return np.sin(angle), np.cos(angle)


def matrix(rows: Rows, features: Features, stations: Integers) -> tuple[list[str], Floats]:
    """Return the name of each feature, and the features' values with the shape (feature, row).

    Related features share a name, such as the sine and the cosine of the season. A missing value is
    NaN. `stations` is the result of `station_numbers`.
    """
    columns = rows.columns
    missing = np.full(len(rows.table), np.nan)
    mean, sd = rows.moments
    members = rows.members
    if features.root and columns.members:
        members = _square_root(members)
        mean, sd = moments_of(members)
    elif features.root:
        sd = _square_root(mean + sd) - _square_root(mean)
        mean = _square_root(mean)

    # The order of the first four is fixed by MEAN, SD, STATION and LEAD in `station_card.py`.
    named = [
        ("ensemble mean", mean),
        ("ensemble spread", sd),
        ("station", stations),
        ("lead time", rows.numbers(columns.lead) if columns.lead else missing),
    ]
    named += [(name, members[columns.members.index(name)] - mean) for name in features.members]
    if len(columns.members) > _MOST_SINGLE_MEMBERS:
        quantiles = member_quantiles(members, (0.1, 0.5, 0.9))
        named += [("ensemble spread", quantile - mean) for quantile in quantiles]
    named += [(name, rows.numbers(name)) for name in columns.predictors]
    for coordinate in features.place:
        values = rows.place(coordinate)
        named.append((coordinate, missing if values is None else values))
    if features.season:
        named += [("season", wave) for wave in _cycle(rows, "Y", _DAYS_PER_YEAR)]
    if features.hour:
        named += [("hour", wave) for wave in _cycle(rows, "D", 1)]
    return [name for name, _ in named], np.array([values for _, values in named], np.float32)


def checked_fields(rows: Rows) -> dict[str, Floats]:
    """Return the values of each field that must have the same units as in training.

    Those are the forecasts, the further predictors and the observation, but not the coordinates.
    """
    columns = rows.columns
    place_fields = set(map(rows.place_field, PLACE_FIELDS))
    values = dict(zip(columns.members, rows.members, strict=True))
    others = [columns.mean, columns.sd, columns.variance, *columns.predictors]
    if rows.has(columns.observation):
        others.append(columns.observation)
    for field in others:
        if field and rows.table.field(field) not in place_fields:
            values[field] = rows.numbers(field)
    return values


def _seems_in_other_units(values: Floats, trained: Range) -> bool:
    """Return whether the median of the values is too far from their range in training.

    Another season may lie outside that range, but not by more than its width. And if the range
    keeps clear of zero, the median must not be far smaller than its lower end.
    """
    median = float(np.median(values[:: 1 + len(values) // _VALUES_FOR_THE_MEDIAN]))
    width = trained.high - trained.low
    is_clear_of_zero = trained.low > 0 and trained.low > width / 10
    if is_clear_of_zero and abs(median) < trained.low / _SMALLER_UNITS_RATIO:
        return True
    return not trained.low - width <= median <= trained.high + width


def check_units(rows: Rows, ranges: dict[str, Range]) -> None:
    """Refuse the table if a field seems to be in other units than it had in training.

    `ranges` holds each field's range in training.
    """
    for field, values in checked_fields(rows).items():
        present = values[~np.isnan(values)]
        trained = ranges.get(field)
        if not len(present) or not trained or trained.low == trained.high:
            continue
        if _seems_in_other_units(present, trained):
            raise Refusal(
                f"The field {field} in {rows.table.name} runs from {present.min():.4g} to "
                f"{present.max():.4g}, but in training it ran from {trained.low:.4g} to "
                f"{trained.high:.4g}. It seems to be in other units, such as °C instead of K. "
                "Convert it to the units that were used in training."
            )
