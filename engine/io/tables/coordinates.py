"""Find the fields in which a table holds the coordinates of its rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

LONGITUDE_NAMES = ("longitude", "lon", "long", "lng")
LATITUDE_NAMES = ("latitude", "lat")
_X_NAMES = ("x", "easting", "east", "xcoord", "coordx", "utmx", "utme", "rechtswert")
_Y_NAMES = ("y", "northing", "north", "ycoord", "coordy", "utmy", "utmn", "hochwert")

USUAL_NAMES = (*LONGITUDE_NAMES, *LATITUDE_NAMES, "x", "y", "easting", "northing")

_UNIT_WORDS = frozenset(["e", "n", "east", "north", "deg", "degrees", "decimal", "dd", "m"])
"""Words that may follow a coordinate's name, as in "Longitude (°E)", without changing it."""


class Pair(NamedTuple):
    """The names of two fields that hold coordinates."""

    x: str
    y: str


def _words(field: str) -> list[str]:
    """Return the words of a name such as decimalLongitude or POINT_X, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", field).casefold()
    spaced = re.sub(r"\butm[\W_]+(?=[en]\b)", "utm", spaced)
    return re.findall(r"[^\W\d_]+|\d+", spaced)


def _by_other_words(fields: Sequence[str], names: Sequence[str]) -> dict[tuple[str, ...], str]:
    """Return the fields that have one of the names as a word, each by its other words."""
    found: dict[tuple[str, ...], str] = {}
    for name in names:
        for field in fields:
            if name in (words := _words(field)):
                others = (word for word in words if word != name and word not in _UNIT_WORDS)
                found.setdefault(tuple(others), field)
    return found


def _pairs(fields: Sequence[str], x_names: Sequence[str], y_names: Sequence[str]) -> list[Pair]:
    """Return the pairs whose names differ only in the axis. A plain pair hides all others."""
    xs, ys = _by_other_words(fields, x_names), _by_other_words(fields, y_names)
    pairs = {words: Pair(xs[words], ys[words]) for words in xs if words in ys}
    return [pairs[()]] if () in pairs else list(pairs.values())


def degree_pairs(fields: Sequence[str]) -> list[Pair]:
    """Return the pairs of fields such as lon and lat, or plot_longitude and plot_latitude."""
    return _pairs(fields, LONGITUDE_NAMES, LATITUDE_NAMES)


def map_pairs(fields: Sequence[str]) -> list[Pair]:
    """Return the pairs of fields such as x and y, or UTM easting and UTM northing."""
    return _pairs(fields, _X_NAMES, _Y_NAMES)
