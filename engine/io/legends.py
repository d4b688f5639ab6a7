"""A legend: the names and the colours of classes, as users' files and tables give them."""

from __future__ import annotations

import colorsys
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from unicodedata import normalize

from ...models.format.card import MapClass

_FIELDS = {
    "code": (
        "code",
        "value",
        "classcode",
        "classvalue",
        "classid",
        "gridcode",
        "id",
        "class",
        "row",
    ),
    "name": (
        "name",
        "classname",
        "classnames",
        "label",
        "class",
        "category",
        "landcover",
        "description",
    ),
    "colour": ("colour", "color", "hex", "hexcolor"),
    "red": ("red", "r"),
    "green": ("green", "g"),
    "blue": ("blue", "b"),
}
"""The names that each column of a table of classes may have, from the likeliest on."""

USUAL_FIELDS = [name for names in _FIELDS.values() for name in names]

_USUAL_COLOURS = {
    "water|lake|river|sea|ocean": "#2b6cb0",
    "wetland|marsh|swamp": "#4fb3a9",
    "forest|woods?|woodland|trees?": "#1e6b34",
    "grass(land)?|pasture|meadow|herbaceous": "#a6d96a",
    "crop(land)?s?|agriculture|arable|fields?": "#f2c94c",
    "urban|built|buildings?|developed|settlement|artificial": "#d7301f",
    "bare|sand|beach": "#d9c8a9",
    "snow|ice": "#e8f1f8",
}
"""The colours that readers of maps expect, by a word in the class's name."""

_COLOURS = (
    *("#4477aa", "#ee6677", "#ccbb44", "#66ccee", "#aa3377", "#228833", "#ee8866", "#44bb99"),
    *("#332288", "#999933", "#882255", "#bbbbbb"),
)
"""Colours from Paul Tol's schemes, which colour-blind readers can tell apart."""


def name_key(name: str) -> str:
    """Return a class's name in the form in which it is compared: "Bare_soil" is "bare soil"."""
    return re.sub(r"[\s_]+", " ", normalize("NFKC", name)).strip().rstrip(".").casefold()


def _whole_number(value: Any) -> int | None:
    with suppress(TypeError, ValueError):
        if (number := float(value)).is_integer():
            return int(number)
    return None


class Legend:
    """What is known about some classes. What is added first is kept."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.colours: dict[int | str, str] = {}
        """The colours by code, and by the `name_key` of a name."""
        self.are_codes_made_up = False
        """Whether labels gave only names, so that some codes mean nothing outside this job."""

    def add(self, code: Any, name: Any, colour: Any) -> None:
        """Add what is usable of a class's code, name and colour. Each may be None."""
        number, text = _whole_number(code), "" if name is None else " ".join(str(name).split())
        if number is not None and text:
            self.names.setdefault(number, text)
        if match := re.fullmatch(r"#?([0-9a-f]{6})", str(colour).strip().lower()):
            for key in (number, name_key(text)):
                if key not in (None, ""):
                    self.colours.setdefault(key, f"#{match[1]}")

    def extend(self, other: Legend) -> None:
        self.names = other.names | self.names
        self.colours = other.colours | self.colours

    def classes(self, codes: Iterable[int]) -> list[MapClass]:
        """Return the classes with these codes. Those that lack a name or a colour are given one."""
        names = {code: self.names.get(code, f"class {code}") for code in codes}
        colours = {
            code: self.colours.get(name_key(name)) or self.colours.get(code)
            for code, name in names.items()
        }
        for code, name in names.items():
            usual = (
                own
                for words, own in _USUAL_COLOURS.items()
                if re.search(rf"^({words})\b", name_key(name))
            )
            colours[code] = colours[code] or next(
                (own for own in usual if own not in colours.values()), None
            )
        spare = (own for own in _further_colours(len(names)) if own not in colours.values())
        return [MapClass(code, name, colours[code] or next(spare)) for code, name in names.items()]


def _further_colours(count: int) -> list[str]:
    """Return more than `count` different colours. Beyond `_COLOURS`, hues follow the golden angle."""
    more = (
        colorsys.hls_to_rgb(0.382 * n % 1, 0.35 + 0.15 * (n % 3), 0.6) for n in range(2 * count)
    )
    return [*_COLOURS, *("#" + bytes(int(255 * part) for part in rgb).hex() for rgb in more)]


def legend_in_columns(columns: Mapping[str, Sequence[Any]]) -> Legend:
    """Return the legend in a table that has a row for each class."""
    by_key = {re.sub(r"[\W_]+", "", name).casefold(): values for name, values in columns.items()}
    count = len(next(iter(columns.values()), ()))

    def column(role: str) -> Sequence[Any]:
        for values in filter(None, map(by_key.get, _FIELDS[role])):
            are_numbers = all(
                _whole_number(own) is not None for own in values if own not in (None, "")
            )
            if role not in ("code", "name") or are_numbers == (role == "code"):
                return values
        return [None] * count

    legend = Legend()
    for code, name, colour, *parts in zip(*map(column, _FIELDS), strict=True):
        with suppress(TypeError, ValueError):
            colour = colour or bytes(int(float(part)) for part in parts).hex()
        legend.add(code, name, colour)
    return legend
