"""From a table's rows to a model's input."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...jobs.errors import Refusal
from ...models.format.card import Range
from ...models.format.station_card import Features
from ..support.arrays import Floats, Integers
from .rows import PLACE_FIELDS, Rows, member_quantiles, moments_of, plain_id

_ONE_BY_ONE = 16
"""Of a larger ensemble, whose members are mostly alike, only the two best are fed one by one."""

_FAR = 30


def choose_features(rows: Rows, root: bool) -> Features:
    columns, members = rows.columns, rows.columns.members
    if len(members) > _ONE_BY_ONE:
        errors = (
            np.ma.masked_invalid(np.abs(rows.members - rows.observed)).mean(axis=1).filled(np.inf)
        )
        members = [members[index] for index in sorted(np.argsort(errors)[:2])]
    listed = set(map(rows.table.field, columns.predictors))
    place = [
        w for w in PLACE_FIELDS if rows.place_field(w) not in listed and _varies(rows.place(w))
    ]
    days = rows.dates[~np.isnat(rows.dates)]
    return Features(
        root=root,
        members=members if len(columns.members) > 1 else [],
        place=place,  # type: ignore[arg-type]
        # A season learnt from a part of the year would mislead in the rest of it.
        season=len(np.unique(days.astype("datetime64[M]").astype(int) % 12)) == 12,
        hour=len(np.unique(days.astype("datetime64[h]").astype(int) % 24)) > 1,
    )


def _varies(values: Floats | None) -> bool:
    return values is not None and len(np.unique(values[~np.isnan(values)])) > 1


def station_numbers(rows: Rows, known: Sequence[str]) -> Integers:
    """Each row's place in the known ids, from 1, or 0."""
    exact = {name: number for number, name in enumerate(known, 1)}
    loose: dict[str, int] = {}
    for name, number in exact.items():
        loose[plain_id(name)] = 0 if plain_id(name) in loose else number
    ids, index = rows.stations
    numbers: Integers = np.array([exact.get(name) or loose.get(plain_id(name), 0) for name in ids])[
        index
    ]
    return numbers


def matrix(rows: Rows, features: Features, stations: Integers) -> tuple[list[str], Floats]:
    """Each feature's name, and the features as (feature, row). Related ones share a name."""
    columns, lacking = rows.columns, np.full(len(rows.table), np.nan)

    def fed(values: Floats) -> Floats:
        return np.sqrt(np.maximum(values, 0)) if features.root else values

    mean, sd = rows.moments
    members = fed(rows.members)
    if features.root:
        mean, sd = (
            moments_of(members) if columns.members else (fed(mean), fed(mean + sd) - fed(mean))
        )
    lead = rows.numbers(columns.lead) if columns.lead else lacking
    found = [
        ("ensemble mean", mean),
        ("ensemble spread", sd),
        ("station", stations),
        ("lead time", lead),
    ]
    found += [(name, members[columns.members.index(name)] - mean) for name in features.members]
    if len(columns.members) > _ONE_BY_ONE:
        found += [("ensemble spread", q - mean) for q in member_quantiles(members, (0.1, 0.5, 0.9))]
    found += [(name, rows.numbers(name)) for name in columns.predictors]
    found += [
        (what, lacking if (own := rows.place(what)) is None else own) for what in features.place
    ]
    for name, wanted, cycle in (("season", features.season, "Y"), ("hour", features.hour, "D")):
        if wanted:
            days = (rows.dates - rows.dates.astype(f"datetime64[{cycle}]")) / np.timedelta64(1, "D")
            angle = 2 * np.pi * days / (365.25 if cycle == "Y" else 1)
            found += [(name, np.sin(angle)), (name, np.cos(angle))]
    return [name for name, _ in found], np.array([values for _, values in found], np.float32)


def checked_fields(rows: Rows) -> dict[str, Floats]:
    """The fields whose units must be those of training."""
    columns, fixed = rows.columns, set(map(rows.place_field, PLACE_FIELDS))
    found = dict(zip(columns.members, rows.members, strict=True))
    others = [columns.mean, columns.sd, columns.variance, *columns.predictors]
    others += [columns.observation] * rows.has(columns.observation)
    return found | {f: rows.numbers(f) for f in others if f and rows.table.field(f) not in fixed}


def check_units(rows: Rows, ranges: dict[str, Range]) -> None:
    """Another season may lie outside the training range, but not by more than its width."""
    for field, values in checked_fields(rows).items():
        known, trained = values[~np.isnan(values)], ranges.get(field)
        if not len(known) or not trained or trained.low == trained.high:
            continue
        median, width = (
            float(np.median(known[:: 1 + len(known) // 50_000])),
            trained.high - trained.low,
        )
        too_small = (
            trained.low > 0 and abs(median) < trained.low / _FAR and trained.low > width / 10
        )
        if too_small or not trained.low - width <= median <= trained.high + width:
            raise Refusal(
                f"{field} in {rows.table.name} runs from {known.min():.4g} to {known.max():.4g}, "
                f"and ran from {trained.low:.4g} to {trained.high:.4g} in training. It seems to be "
                "in other units, such as °C for K; convert it."
            )
