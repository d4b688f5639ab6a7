"""Find the same target variables in two lists, such as a map's bands and the labels' fields."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ...jobs.errors import Refusal
from ...jobs.roles import ROLES
from ...models.format.card import Target
from ..io.rasters.reading import Raster
from ..io.tags import Tags
from ..support.names import counted
from ..support.units import same_units
from .bands import comparable, in_brackets
from .periods import period_in
from .quantities import are_known_to_differ, are_related, one_contains_the_other, telling_words

_BAND_NAME = re.compile(
    rf"P\((?P<event>.*) >=? \S+\)|(?P<subject>.*?) ?(?:quantile \S+|{'|'.join(ROLES)})"
)
"""How TerraSigma names a band of its layers, as in "height mean" or "P(height >= 5)"."""


def band_targets(raster: Raster) -> list[Target]:
    """Return the target of each selected band of a map: "height" for the band "height mean"."""
    names = raster.names
    if Tags.of(raster).role:
        matches = [_BAND_NAME.fullmatch(name or "") for name in names]
        names = [
            (found["event"] or found["subject"] or None) if found else name
            for found, name in zip(matches, names, strict=True)
        ]
    return list(map(Target, names, raster.units))


def is_named(target: Target) -> bool:
    """Return whether a target's name says anything. Names such as "Band 1" do not."""
    return bool(telling_words(target.name))


def are_alike(first: Target, second: Target) -> bool:
    """Return whether two models' targets can be the same: they are related, or one has no name."""
    return not (is_named(first) and is_named(second)) or are_related(first.name, second.name)


def _have_one_name(first: Target, second: Target) -> bool:
    name = comparable(first.name)
    return bool(name) and not name.isdigit() and name == comparable(second.name)


def _have_one_date(first: Target, second: Target) -> bool:
    a, b = period_in(first.name or ""), period_in(second.name or "")
    return bool(a and b and a.overlaps(b)) and are_alike(first, second)


def _have_the_same_units(first: Target, second: Target) -> bool:
    is_stated = bool(first.units and second.units)
    differ = are_known_to_differ(first.name, second.name)
    return is_stated and same_units(first.units, second.units) and not differ


_TESTS: tuple[Callable[[Target, Target], bool], ...] = (
    _have_one_name,
    _have_one_date,
    lambda a, b: is_named(a) and telling_words(a.name) == telling_words(b.name),
    lambda a, b: one_contains_the_other(a.name, b.name),
    lambda a, b: are_related(a.name, b.name),
    _have_the_same_units,
)
"""The signs that two targets are the same, with the surest first."""


def recognise(wanted: Sequence[Target], offered: Sequence[Target]) -> dict[int, int]:
    """Return the position among the `offered` of each wanted target that is clearly one of them."""
    found: dict[int, int] = {}
    for test in _TESTS:
        free = sorted(set(range(len(offered))) - set(found.values()))
        missing = [index for index in range(len(wanted)) if index not in found]
        pairs = [(i, j) for i in missing for j in free if test(wanted[i], offered[j])]
        for i, j in pairs:
            if sum(i == other_i or j == other_j for other_i, other_j in pairs) == 1:
                found[i] = j
    return found


def find_targets(
    wanted: Sequence[Target], offered: Sequence[Target], usual: Sequence[int] | None = None
) -> list[int] | None:
    """Return the position of each wanted target among the `offered`, or None if that is unclear.

    Names decide, and then units. The last target on each side is the same, unless their names are
    known to differ. Otherwise the `usual` positions are taken, if nothing speaks against them.
    Without those, lists of one length are matched in order where either side has no names.
    """
    found = recognise(wanted, offered)
    missing = [index for index in range(len(wanted)) if index not in found]
    free = [index for index in range(len(offered)) if index not in found.values()]
    if len(missing) == len(free) == 1:
        found[missing[0]] = free[0]
    elif missing:
        may_be_in_order = len(wanted) == len(offered) and not any(
            is_named(wanted[index]) and is_named(offered[index]) for index in missing
        )
        if usual is None and may_be_in_order:
            usual = range(len(wanted))
        if usual is None or any(usual[index] not in free for index in missing):
            return None
        found |= {index: usual[index] for index in missing}
    if any(are_known_to_differ(wanted[i].name, offered[j].name) for i, j in found.items()):
        return None
    return [found[index] for index in range(len(wanted))]


def described(targets: Sequence[Target], noun: str) -> str:
    """Return words such as "2 bands (height, biomass)" for a message."""
    return counted(len(targets), noun) + in_brackets([target.name for target in targets])


def unmatched(
    name: str, offered: Sequence[Target], owner: str, wanted: Sequence[Target]
) -> Refusal:
    """Return the error for a raster whose bands are not clearly the targets that `owner` has."""
    return Refusal(
        f"{name} has {described(offered, 'band')} and {owner} has "
        f"{described(wanted, 'target variable')}, and the names do not show that they hold the "
        "same. Give layers of the same variables, with bands or fields of the same names."
    )


def select_like_mean(raster: Raster, mean: Raster, positions: Sequence[int]) -> list[int]:
    """Select the bands of a layer, such as a variance, for the targets at these places of its mean.

    All the mean's bands must be selected. The result is the position of each band in the layer.
    """
    offered = band_targets(raster)
    found = find_like_mean(raster.name, offered, mean, positions)
    raster.select([raster.bands[position] for position in found])
    return found


def find_like_mean(
    name: str, offered: Sequence[Target], mean: Raster, positions: Sequence[int]
) -> list[int]:
    """Return where a layer has the targets that are at these positions in its mean.

    Where the names do not tell, the layer has the order of the mean. Its units do not count.
    """
    of_mean = [Target(target.name) for target in band_targets(mean)]
    found = recognise(of_mean, offered)
    # TerraSigma's mean layers may have further bands, such as probabilities, that have no variance.
    if len(offered) == len(of_mean) or Tags.of(mean).role:
        in_order = find_targets(of_mean[: len(offered)], offered, range(len(offered))) or []
        found |= {i: j for i, j in enumerate(in_order) if j not in found.values()}
    if not all(position in found for position in positions):
        raise unmatched(name, offered, mean.name, of_mean)
    return [found[position] for position in positions]


def check_units(name: str, offered: Sequence[Target], owner: str, wanted: Sequence[Target]) -> None:
    """Refuse a raster whose targets are in other units than the same targets of `owner`."""
    for own, other in zip(offered, wanted, strict=True):
        if not same_units(own.units, other.units):
            raise Refusal(
                f"{name} is in {own.units} and {owner} in {other.units}; "
                "convert one of them to the units of the other."
            )
