"""What messages call the user's layers, and the names of new files and fields."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence

_layer_names: dict[str, str] = {}


def set_layer_names(names: Mapping[str, str]) -> None:
    """Take the names that the next job's sources have in the QGIS project."""
    _layer_names.clear()
    _layer_names.update(names)


def file_name(source: str) -> str:
    """Return a source's name without its folder."""
    return os.path.basename(source.partition("|")[0]).replace('"', "")


def layer_name(source: str) -> str:
    """Return what messages call a source: its name in the QGIS project, or else its file's."""
    return _layer_names.get(source) or file_name(source)


def safe_stem(name: str) -> str:
    """A file's or a layer's name without its extension, fit to begin a file name on any system."""
    stem = re.sub(r'\.[A-Za-z]\w{0,4}(?=$|"?:)', "", re.split(r"[/\\]", name)[-1])
    stem = re.sub(r'[<>:"|?*\x00-\x1f]+', "_", stem).strip(" .")
    return stem.encode(errors="replace")[:160].decode(errors="ignore") or "layer"


def distinct(names: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, with _2, _3, … added where one repeats or is taken, in any letter case."""
    used, own, found = {name.casefold() for name in taken}, {n.casefold() for n in names}, []
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in used or (number > 1 and candidate.casefold() in own):
            number += 1
            candidate = f"{name}_{number}"
        used.add(candidate.casefold())
        found.append(candidate)
    return found


def counted(count: int, noun: str) -> str:
    """Return words such as "1 member" or "5 members"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
