"""Compare units of measurement, however they are spelt.

Each spelling is reduced to a size and the powers of its base units. So mm/hr equals mm h-1, and
Mg/ha equals t ha-1. A word that is not known, such as "trees", is a base unit of its own.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple


class _Unit(NamedTuple):
    """A size times a product of powers of base units."""

    size: float
    powers: dict[str, int]


_ONE = _Unit(1, {})

_KNOWN = {
    "m|met(er|re)s?": _Unit(1, {"m": 1}),
    "km|kilomet(er|re)s?": _Unit(1e3, {"m": 1}),
    "dm|decimet(er|re)s?": _Unit(0.1, {"m": 1}),
    "cm|centimet(er|re)s?": _Unit(0.01, {"m": 1}),
    "mm|millimet(er|re)s?": _Unit(1e-3, {"m": 1}),
    "[uμ]m|micromet(er|re)s?|microns?": _Unit(1e-6, {"m": 1}),
    "ft|foot|feet": _Unit(0.3048, {"m": 1}),
    "in|inch(es)?": _Unit(0.0254, {"m": 1}),
    "ha|hectares?": _Unit(1e4, {"m": 2}),
    "ac|acres?": _Unit(4046.8564224, {"m": 2}),
    "l|lit(er|re)s?": _Unit(1e-3, {"m": 3}),
    "(?-i:Mg)|t|ton(ne)?s?|megagrams?": _Unit(1e3, {"kg": 1}),
    "kg|kilograms?": _Unit(1, {"kg": 1}),
    "g|grams?": _Unit(1e-3, {"kg": 1}),
    "(?-i:mg)|milligrams?": _Unit(1e-6, {"kg": 1}),
    "[uμ]g|micrograms?": _Unit(1e-9, {"kg": 1}),
    "s|secs?|seconds?": _Unit(1, {"s": 1}),
    "mins?|minutes?": _Unit(60, {"s": 1}),
    "h|hrs?|hours?": _Unit(3600, {"s": 1}),
    "d|days?": _Unit(86400, {"s": 1}),
    "mo|mon|months?": _Unit(1, {"month": 1}),
    "a|y|yrs?|years?|annum": _Unit(1, {"year": 1}),
    "kph|kmh": _Unit(1 / 3.6, {"m": 1, "s": -1}),
    "kts?|kn|knots?": _Unit(1852 / 3600, {"m": 1, "s": -1}),
    "pa|pascals?": _Unit(1, {"Pa": 1}),
    "hpa|hectopascals?|mb|mbar|millibars?": _Unit(100, {"Pa": 1}),
    "kpa|kilopascals?": _Unit(1e3, {"Pa": 1}),
    "w|watts?": _Unit(1, {"W": 1}),
    "(?-i:mW)|milliwatts?": _Unit(1e-3, {"W": 1}),
    "j|joules?": _Unit(1, {"W": 1, "s": 1}),
    "k|kelvins?": _Unit(1, {"K": 1}),
    "c|celsius|centigrade": _Unit(1, {"C": 1}),
    "f|fahrenheit": _Unit(1, {"F": 1}),
    "°|deg|degrees?": _Unit(1, {"°": 1}),
    "%|percent|percentage|pct": _Unit(0.01, {}),
    "unitless|dimensionless|fraction|ratio": _ONE,
}
"""The spellings of each unit. Letter case matters only where it tells two units apart."""

_REWRITES = (
    (r"(?i)(°|\bdeg(rees?)?)[ _.]*(?=(c|f|k|celsius|centigrade|fahrenheit|kelvin)\b)", ""),
    (r"(?i)\bper cent\b", "%"),
    (r"(?i)\bmetric[ _]", ""),
    (r"(?i)\b(?:square|sq)[ ._]*([a-z]+)", r"\g<1>2"),
    (r"(?i)\b(?:cubic|cu)[ ._]+([a-z]+)", r"\g<1>3"),
    (r"(?i)(?<![a-z])per(?![a-z])", "/"),
    (r"\*\*", "^"),
    (r"\^[({]([-+]?\d+)[)}]", r"^\1"),
    (r"[/(]", r"\g<0> "),  # The number in mm/24h is not a power of the slash.
    (r"\b(Mg|kg|g|t)C\b", r"\1 C"),  # This is a mass of carbon.
    (r"\b(mm|km|kg|m|W)(hr?|s|d|m)(?=\^?-\d)(?<!\bmm)", r"\1 \2"),  # A space is left out: ms-1.
)
"""Patterns with their replacements, which bring a spelling into the form that `_TOKEN` reads."""

_TOKEN = re.compile(
    r"(?P<number>\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)(?:\^(?P<number_power>[-+]?\d+))?"
    r"|(?P<word>[^\W\d_]+|[^\w\s.*·⋅×\[\]^-])(?:\^?(?P<power>[-+]?\d+))?"
)
"""Matches a number, a word or a sign, with its power. What lies between them multiplies."""

_UNSTATED = ("", "-", "?", "unknown", "unspecified", "none", "n/a", "na")


def same_units(first: str | None, second: str | None) -> bool:
    """Return whether two spellings can mean the same units. Unknown units fit any."""
    texts = [(text or "").strip() for text in (first, second)]
    if texts[0] == texts[1] or any(text.casefold() in _UNSTATED for text in texts):
        return True
    try:
        one, other = map(_parse, texts)
    except ArithmeticError:  # A text with a number such as 0 or 1e999 is no unit.
        return False
    return one.powers == other.powers and math.isclose(one.size, other.size, rel_tol=1e-9)


def is_amount(units: str | None) -> bool:
    """Return whether these are the units of something that is never negative, such as Mg/ha.

    Those are percent, a mass, volume or area per area, the millimetres of rain, and wind speeds.
    """
    try:
        unit = _parse(units or "")
    except ArithmeticError:
        return False
    is_rain = unit.powers.get("m") == 1 and (units or "").strip().lower().startswith(
        ("mm", "milli")
    )
    is_per_area = unit.powers.get("m") in (-2, -3) and not {"W", "s", "year"} & set(unit.powers)
    is_share = not unit.powers and unit.size in (0.01, 1e-4)
    is_other = any(unit == _parse(text) for text in ("m3/ha", "m/s", "km/h", "kn"))
    return (is_rain and "year" not in unit.powers) or is_per_area or is_share or is_other


def _parse(text: str) -> _Unit:
    # The normal form has plain digits for superscripts, and one sign each for micro and degrees.
    text = unicodedata.normalize("NFKC", re.sub("[º˚]", "°", text))
    text = re.sub("[−–]", "-", text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return _product(_TOKEN.finditer(text))


def _product(tokens: Iterator[re.Match[str]]) -> _Unit:
    """Multiply the tokens up to a closing parenthesis. All that follows a slash divides."""
    product, sign = _ONE, 1
    for token in tokens:
        word, power = token["word"], int(token["power"] or token["number_power"] or 1)
        if word == ")":
            return _times(_ONE, product, power)
        if word == "/":
            sign = -1
        elif word == "(":
            product = _times(product, _product(tokens), sign)
        else:
            unit = _named(word) if word else _Unit(float(token["number"]), {})
            product = _times(product, unit, sign * power)
    return product


def _named(word: str) -> _Unit:
    """Return the unit that a word stands for."""
    for spellings, unit in _KNOWN.items():
        if re.fullmatch(spellings, word, re.IGNORECASE):
            return unit
    # In a short symbol such as MJ, the letter case may matter. A longer word may be a plural.
    return _Unit(1, {word if len(word) < 3 else word.casefold().removesuffix("s"): 1})


def _times(first: _Unit, second: _Unit, power: int) -> _Unit:
    """Return the first unit times a power of the second."""
    powers = Counter(first.powers)
    powers.update({base: own * power for base, own in second.powers.items()})
    return _Unit(first.size * second.size**power, {base: n for base, n in powers.items() if n})
