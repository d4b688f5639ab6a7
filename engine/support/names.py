"""What messages call the user's layers, and the names of new files and fields."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence

_MAX_STEM_BYTES = 160
_MOST_LISTED = 30

_layer_names: dict[str, str] = {}


def set_layer_names(names: Mapping[str, str]) -> None:
    """Store the names that the next job's sources have in the QGIS project."""
    _layer_names.clear()
    _layer_names.update(names)


def file_name(source: str) -> str:
    """Return a source's name without its folder."""
    return os.path.basename(source.partition("|")[0]).replace('"', "")


def layer_name(source: str) -> str:
    """Return what messages call a source: its name in the QGIS project, or else its file name."""
    return _layer_names.get(source) or file_name(source)


def safe_stem(name: str) -> str:
    """Return a file's or a layer's name in a form that can begin a file name on any system.

    The folder and the extension are removed, forbidden characters are replaced, and a long name is
    shortened.
    """
    last_part = re.split(r"[/\\]", name)[-1]
    # The extension is at the end, or before a colon as in GDAL's `NETCDF:"file.nc":variable`.
    stem = re.sub(r'\.[A-Za-z]\w{0,4}(?=$|"?:)', "", last_part)
    stem = re.sub(r'[<>:"|?*\x00-\x1f]+', "_", stem).strip(" .")
    return stem.encode(errors="replace")[:_MAX_STEM_BYTES].decode(errors="ignore") or "layer"


def distinct(names: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """Return the names, with _2, _3, … added to any that repeats or is in `taken`.

    Names that differ only in letter case count as equal.
    """
    used = {name.casefold() for name in taken}
    requested = {name.casefold() for name in names}
    unique_names = []
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in used or (number > 1 and candidate.casefold() in requested):
            number += 1
            candidate = f"{name}_{number}"
        used.add(candidate.casefold())
        unique_names.append(candidate)
    return unique_names


def listed(names: Sequence[object]) -> str:
    """Return text such as "red, nir" for a message. A long list is cut short."""
    text = ", ".join(map(str, names[:_MOST_LISTED]))
    return f"{text}, …" if len(names) > _MOST_LISTED else text or "none"


def counted(count: int, noun: str) -> str:
    """Return words such as "1 member" or "5 members"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural(noun)}"


def plural(noun: str) -> str:
    """Return the plural of a regular noun, or of a unit such as "US survey foot"."""
    return f"{noun.removesuffix('foot')}feet" if noun.endswith("foot") else f"{noun}s"
