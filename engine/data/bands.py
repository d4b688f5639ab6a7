"""Match a raster's bands with the bands that a model, or another scene, has."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rasterio.enums import ColorInterp

from ...jobs.errors import Refusal
from ..io.rasters.reading import Raster
from ..support.names import counted, listed

Names = Sequence[str | None]


def comparable(name: str | None) -> str:
    """Return a name in the form in which it is compared, so that `B02` equals `b2`.

    Two numbers stay apart, so that `B01_2` does not equal `B12`, nor `1.05` equal `1.5`.
    """
    without_zeros = re.sub(r"(?<!\d)(?<!\d\.)0+(?=\d)", "", name or "")
    parts = re.split(r"(?<=\d)[\W_]+(?=\d)", without_zeros)
    return "_".join(re.sub(r"[\W_]+", "", part) for part in parts).casefold()


def _comparable_names(names: Names) -> list[str] | None:
    """Return the `comparable` form of each name, or None if the names cannot tell the bands apart.

    That is so if a name is missing or repeated, or if the names only count the bands, as "Band 1",
    "Band 2", … do.
    """
    keys = [comparable(name) for name in names]
    only_count = all(re.fullmatch(f"(band|layer){i}", key) for i, key in enumerate(keys, 1))
    return keys if all(keys) and len(set(keys)) == len(keys) and not only_count else None


def in_brackets(names: Names) -> str:
    """Return text such as " (red, nir)" for a message, or nothing if a band has no name."""
    return f" ({listed(names)})" if all(names) else ""


def _candidate_bands(raster: Raster, wanted: Names) -> list[int]:
    """Return the numbers of the bands among which the `wanted` ones are looked for.

    A band that is tagged as alpha but holds data is left out if exactly the others are wanted.
    """
    numbers = raster.data_bands or list(raster.dataset.indexes)
    roles, descriptions = raster.dataset.colorinterp, raster.dataset.descriptions
    as_alpha = [number for number in numbers if roles[number - 1] == ColorInterp.alpha]
    alpha_names = {comparable(descriptions[number - 1]) for number in as_alpha} - {""}
    is_wanted_by_name = any(comparable(name) in alpha_names for name in wanted)
    if len(numbers) - len(as_alpha) == len(wanted) and not is_wanted_by_name:
        return [number for number in numbers if number not in as_alpha]
    return numbers


def match_bands(
    raster: Raster, wanted: Names, chosen: Sequence[int] | None, owner: str
) -> list[int]:
    """Return the numbers of the raster's bands that serve as the `wanted` bands, in their order.

    `chosen` holds the user's band numbers, if any. Without them, bands are matched by name where
    both sides have names, and otherwise by order. `owner` is the model or the scene that needs the
    bands, for messages.
    """
    needs = f"{owner} needs {len(wanted)}{in_brackets(wanted)}"
    if chosen:
        if len(chosen) != len(wanted):
            raise Refusal(f"BANDS names {counted(len(chosen), 'band')}; {needs}.")
        return list(chosen)
    numbers = _candidate_bands(raster, wanted)
    descriptions = raster.dataset.descriptions
    names = [descriptions[number - 1] for number in numbers]
    raster_keys, wanted_keys = _comparable_names(names), _comparable_names(wanted)
    if raster_keys and wanted_keys and set(wanted_keys) <= set(raster_keys):
        return [numbers[raster_keys.index(key)] for key in wanted_keys]
    has = f"{raster.name} has {counted(len(numbers), 'band')}{in_brackets(names)}"
    if len(numbers) < len(wanted) <= raster.dataset.count:
        raise Refusal(f"{has} and an alpha band; {needs}. If that is real data, name it in BANDS.")
    if len(numbers) < len(wanted):
        raise Refusal(f"{has}; {needs}. Give a raster with all of them.")
    if len(numbers) > len(wanted) or (raster_keys and wanted_keys):
        raise Refusal(f"{has}; {needs}. Say in BANDS which to use, in that order.")
    return numbers
