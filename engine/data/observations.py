"""What each band of a composite's scenes shows, and on which day."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from ...jobs.errors import Refusal
from ..io.rasters import netcdf
from ..support.names import file_name, layer_name
from .bands import comparable
from .periods import period_in, without_dates
from .stack_inputs import BandGroup, band_name

_DATE_TAGS = (
    "PRODUCT_START_TIME",
    "SENSING_TIME",
    "DATE_ACQUIRED",
    "ACQUISITION_DATE",
    "ACQUISITIONDATETIME",
    "DATETIME",
    "DATE",
    "TIME",
)
"""The metadata that say when a scene was taken. A TIFF's own date says only when it was saved."""

_LONGEST_DAYS = 31
"""A name that gives only a longer span, such as a year, does not date a scene."""

_SATELLITE = re.compile(r"(?i)(?<![a-z])(s[12](?=[a-d])|l[ct]0(?=\d))\w(?![a-z\d])")
"""Matches a satellite, such as S2A or LC08. Its group is what the satellite's twins share."""

_UNNAMED = "band"


@dataclass(frozen=True)
class Scene:
    """A group of bands, with the name and the day of each. Bands of equal names are combined."""

    group: BandGroup
    names: Sequence[str]
    days: Sequence[date | None]


def _day_in(*texts: str | None) -> date | None:
    """Return the middle of the first date that any of these texts gives."""
    for period in filter(None, (period_in(text or "") for text in texts)):
        if period.end - period.start <= _LONGEST_DAYS:
            return date.min + timedelta((period.start + period.end) / 2)
    return None


def _days(group: BandGroup) -> list[date | None]:
    raster = group.raster
    if on_axis := netcdf.days(raster.path, raster.dataset.count):
        return [on_axis[band - 1] for band in raster.bands]
    stated = raster.dataset.tags(ns="IMAGERY") | raster.dataset.tags()
    tags = {key.upper(): value for key, value in stated.items()}
    folder = os.path.basename(os.path.dirname(raster.path))
    of_file = _day_in(*map(tags.get, _DATE_TAGS), file_name(raster.path), layer_name(raster.path))
    return [_day_in(name) or of_file or _day_in(folder) for name in raster.names]


def _undated(name: str) -> str:
    """Return a name without what differs between the scenes of one series."""
    if period_in(name):
        name = without_dates(band_name(f"{name}.band"))
    return re.sub(r"[_\- ]{2,}", "_", _SATELLITE.sub(r"\1", name)).strip("_- ")


def _names(group: BandGroup) -> list[str]:
    variable = group.raster.dataset.tags(1).get("NETCDF_VARNAME")
    if variable and netcdf.days(group.raster.path, group.raster.dataset.count):
        return [variable] * len(group.names)
    return [_undated(name) for name in group.names]


def scenes_of(groups: Sequence[BandGroup]) -> list[Scene]:
    """Return the groups with the names and the days of their bands, in the order of time.

    Bands without a name of their own are named after their files. If each of those has another
    name, even without its date, the bands are matched by their numbers.
    """
    for group in groups:
        if group.coded:
            raise Refusal(
                f"{group.names[group.coded[0]]} in {group.raster.name} holds classes or flags, whose "
                "median means nothing. Leave it out, and add it to the composite with Stack bands."
            )
    names = [_names(group) for group in groups]
    uses = Counter(name for own in names for name in own)
    scenes = []
    for group, own in zip(groups, names, strict=True):
        is_named = any(group.raster.names) or group.is_of_product or uses[own[0]] > 1
        if not (is_named and re.search(r"[^\W\d_]", own[0])):
            is_one_variable = any(group.raster.names) or len(own) == 1
            own = [_UNNAMED if is_one_variable else f"{_UNNAMED}_{n}" for n in group.raster.bands]
        scenes.append(Scene(group, own, _days(group)))
    scenes.sort(key=lambda scene: scene.days[0] or date.max)
    spellings: dict[str, str] = {}
    return [
        Scene(own.group, [spellings.setdefault(comparable(n), n) for n in own.names], own.days)
        for own in scenes
    ]


def connected(scenes: Sequence[Scene]) -> list[list[Scene]]:
    """Split the scenes into sets that share no band, and so can be read one set after another."""
    sets: list[list[Scene]] = []
    for scene in scenes:
        names = set(scene.names)
        sharing = [own for own in sets if any(names.intersection(other.names) for other in own)]
        if not sharing:
            sets.append([scene])
            continue
        sharing[0] += [*(other for own in sharing[1:] for other in own), scene]
        sets = [own for own in sets if not any(own is other for other in sharing[1:])]
    return sets
