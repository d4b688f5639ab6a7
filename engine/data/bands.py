"""Match a raster's bands with the bands that a model, or another scene, has."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...jobs.errors import Refusal
from ..io.rasters.reading import Raster
from ..support.names import counted

Names = Sequence[str | None]

_MOST_LISTED_NAMES = 20


def _comparable_names(names: Names) -> list[str] | None:
    """Return the names in the form in which they are compared, so that `B02` equals `b2`.

    Return None if they cannot tell the bands apart. That is so if a name is missing or repeated, or
    if the names only count the bands, as "Band 1", "Band 2", … do.
    """
    keys = [re.sub(r"[\W_]+|(?<!\d)0+(?=\d)", "", name or "").casefold() for name in names]
    only_count = all(re.fullmatch(f"(band|layer){i}", key) for i, key in enumerate(keys, 1))
    return keys if all(keys) and len(set(keys)) == len(keys) and not only_count else None


def _listed(names: Names) -> str:
    """Return text such as " (red, nir)" for a message, or nothing if a band has no name."""
    if not all(names):
        return ""
    shown = [str(name) for name in names[:_MOST_LISTED_NAMES]]
    if len(names) > _MOST_LISTED_NAMES:
        shown.append("…")
    return f" ({', '.join(shown)})"


def match_bands(
    raster: Raster, wanted: Names, chosen: Sequence[int] | None, owner: str
) -> list[int]:
    """Return the numbers of the raster's bands that serve as the `wanted` bands, in their order.

    `chosen` holds the user's band numbers, if any. Without them, bands are matched by name where
    both sides have names, and otherwise by order. `owner` is the model or the scene that needs the
    bands, for messages.
    """
    needs = f"{owner} needs {len(wanted)}{_listed(wanted)}"
    if chosen:
        if len(chosen) != len(wanted):
            raise Refusal(f"BANDS names {counted(len(chosen), 'band')}; {needs}.")
        return list(chosen)
    numbers = raster.data_bands or list(raster.dataset.indexes)
    descriptions = raster.dataset.descriptions
    names = [descriptions[number - 1] for number in numbers]
    raster_keys, wanted_keys = _comparable_names(names), _comparable_names(wanted)
    if raster_keys and wanted_keys and set(wanted_keys) <= set(raster_keys):
        return [numbers[raster_keys.index(key)] for key in wanted_keys]
    has = f"{raster.name} has {counted(len(numbers), 'band')}{_listed(names)}"
    if len(numbers) < len(wanted) <= raster.dataset.count:
        raise Refusal(f"{has} and an alpha band; {needs}. If that is real data, name it in BANDS.")
    if len(numbers) < len(wanted):
        raise Refusal(f"{has}; {needs}. Give a raster with all of them.")
    if len(numbers) > len(wanted) or (raster_keys and wanted_keys):
        raise Refusal(f"{has}; {needs}. Say in BANDS which to use, in that order.")
    return numbers
