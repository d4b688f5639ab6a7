"""Match a raster's bands with the bands that a model, or another scene, has."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...jobs.errors import Refusal
from ..io.rasters.reading import Raster

Names = Sequence[str | None]


def _keys(names: Names) -> list[str] | None:
    """Names as they are compared (`B02` is `b2`), if they can tell the bands apart.

    "Band 1", "Band 2", … only count the bands, and are no names.
    """
    keys = [re.sub(r"[\W_]+|(?<!\d)0+(?=\d)", "", name or "").casefold() for name in names]
    counted = all(re.fullmatch(f"(band|layer){i}", key) for i, key in enumerate(keys, 1))
    return keys if all(keys) and len(set(keys)) == len(keys) and not counted else None


def _listed(names: Names) -> str:
    shown = [str(name) for name in names[:20]] + ["…"] * (len(names) > 20)
    return f" ({', '.join(shown)})" if all(names) else ""


def match_bands(
    raster: Raster, wanted: Names, chosen: Sequence[int] | None, owner: str
) -> list[int]:
    """The numbers of the raster's bands that serve as the `wanted` ones, which `owner` needs."""
    needs = f"{owner} needs {len(wanted)}{_listed(wanted)}"
    if chosen:
        if len(chosen) != len(wanted):
            raise Refusal(f"BANDS names {len(chosen)} bands; {needs}.")
        return list(chosen)
    numbers = raster.data_bands or list(raster.dataset.indexes)
    descriptions = raster.dataset.descriptions
    names = [descriptions[number - 1] for number in numbers]
    own, others = _keys(names), _keys(wanted)
    if own and others and set(others) <= set(own):
        return [numbers[own.index(key)] for key in others]
    has = f"{raster.name} has {len(numbers)} band{'s' * (len(numbers) != 1)}{_listed(names)}"
    if len(numbers) < len(wanted) <= raster.dataset.count:
        raise Refusal(f"{has} and an alpha band; {needs}. If that is real data, name it in BANDS.")
    if len(numbers) < len(wanted):
        raise Refusal(f"{has}; {needs}. Give a raster with all of them.")
    if len(numbers) > len(wanted) or (own and others):
        raise Refusal(f"{has}; {needs}. Say in BANDS which to use, in that order.")
    return numbers
