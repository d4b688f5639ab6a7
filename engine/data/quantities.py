"""What the name of a band, a field or a file says about the quantity that it holds."""

from __future__ import annotations

import re

from ...models.format.card import Target
from ..support.units import same_units
from .file_names import words_of
from .periods import without_dates

_WORDS_OF_QUANTITY = {
    "height": "height heights chm hgt",
    "elevation": "elevation elev altitude dem dtm",
    "depth": "depth bathymetry",
    "biomass": "biomass agb agbd agbm",
    "carbon": "carbon soc",
    "cover": "cover fcover",
    "volume": "volume",
    "age": "age",
    "diameter": "diameter dbh",
    "leaf area": "lai",
    "yield": "yield",
    "rain": "rain rainfall precipitation precip prcp",
    "temperature": "temperature lst kelvin",
    "wind": "wind",
    "moisture": "moisture wetness twi",
    "slope": "slope",
    "sand": "sand",
    "silt": "silt",
    "clay": "clay",
    "acidity": "ph",
    "nitrogen": "nitrogen",
}
"""Common quantities, and the words by which a name is known to mean them."""

_QUANTITY_OF_WORD = {
    word: quantity for quantity, words in _WORDS_OF_QUANTITY.items() for word in words.split()
}

_INTERCHANGED = ({"height", "elevation", "depth"}, {"biomass", "carbon"})
"""Quantities that people also call by each other's names."""

_SIGNED = {"elevation", "depth", "temperature", "moisture"}
"""Quantities that can be negative."""

_DIFFERENCES = set(
    words_of(
        "anomaly change d delta diff difference error flux gain growth ln log loss residual "
        "sea surface trend u v"
    )
)
"""Words that turn a quantity into one that can be negative."""

_EMPTY_WORDS = words_of(
    "b band class constant data gray grey label labels layer lyr map out output pred predicted "
    "prediction ref reference target test train truth value values y z"
)
"""Words that say nothing about a quantity."""

_STATISTICS = words_of("aleatoric epistemic mean var variance")
"""Words that say which layer of a prediction a band belongs to."""

_QUALIFIERS = words_of("als canopy forest gedi lidar radar soil tree water")
"""Words that often stand beside a quantity in the name of a file."""

_RESOLUTION = re.compile(r"(?<![^\W_])\d+[ck]?m(?![^\W_])", re.IGNORECASE)


def telling_words(name: str | None) -> frozenset[str]:
    """Return the words and numbers of a name that can tell one quantity from another.

    There are none in names such as "Band 1", "prediction" or a date.
    """
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name or "")
    words = set(words_of(_RESOLUTION.sub(" ", without_dates(spaced)))) - {
        *_EMPTY_WORDS,
        *_STATISTICS,
    }
    return frozenset() if all(word.isdigit() for word in words) else frozenset(words)


def _quantities(name: str | None) -> set[str]:
    """Return the known quantities that a name mentions. GEDI's heights are called as RH98 is."""
    quantities = {_QUANTITY_OF_WORD[w] for w in telling_words(name) if w in _QUANTITY_OF_WORD}
    if re.search(r"(?<![a-z])rh_?\d{2,3}(?!\d)", name or "", re.IGNORECASE):
        quantities.add("height")
    return quantities


def one_contains_the_other(first: str | None, second: str | None) -> bool:
    """Return whether one name has all the telling words of the other, as "canopy height" does."""
    a, b = telling_words(first), telling_words(second)
    return bool(a and b) and (a <= b or b <= a)


def are_related(first: str | None, second: str | None) -> bool:
    """Return whether two names seem to mean the same quantity, as "agb" and "biomass" do.

    Names with different numbers, such as RH50 and RH98, do not.
    """
    a, b = ({word for word in telling_words(name) if word.isdigit()} for name in (first, second))
    if a and b and a != b:
        return False
    return one_contains_the_other(first, second) or bool(_quantities(first) & _quantities(second))


def are_known_to_differ(first: str | None, second: str | None) -> bool:
    """Return whether two names mean different known quantities, as "height" and "agb" do."""
    a, b = _quantities(first), _quantities(second)
    may_be_equal = a & b or any(a & group and b & group for group in _INTERCHANGED)
    return bool(a and b) and not may_be_equal


def is_never_negative(name: str | None) -> bool:
    """Return whether a name means a quantity such as biomass, and not a change of it."""
    quantities = _quantities(name)
    return bool(quantities) and not (quantities & _SIGNED or telling_words(name) & _DIFFERENCES)


def is_temperature(target: Target) -> bool:
    """Return whether a target's name or units are those of a temperature."""
    has_degrees = bool(target.units) and any(same_units(target.units, unit) for unit in "CFK")
    words = telling_words(target.name)
    return has_degrees or "temperature" in _quantities(target.name) or bool(words & {"t", "temp"})


def quantity_in_file_name(stem: str) -> str | None:
    """Return a name such as "canopy height" for a file that is called by nothing but a quantity.

    Any other word may be a part of a place's name, as in sand_island.tif, and gives None.
    """
    words = [word for word in words_of(stem) if word in telling_words(stem) and not word.isdigit()]
    is_plain = all(word in _QUANTITY_OF_WORD or word in _QUALIFIERS for word in words)
    return " ".join(words) if is_plain and len(_quantities(" ".join(words))) == 1 else None
