"""How well the names of two lists of rasters fit each other, by their words and their dates."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..support.arrays import Floats, Integers
from ..support.names import file_name, layer_name
from .periods import Period, period_in, without_dates

Words = tuple[str, ...]

SHARED_WORDS, SAME_DAY, SAME_PERIOD, SAME_NAME = 1, 2, 4, 8
"""The ways in which two names can fit. Their fit is the sum of those that hold."""

_INCIDENTAL = re.compile(r"(?<![^\W_])(?:\d+[ck]?m|[lsv]\d)(?![^\W_])")
"""A resolution, a sensor or a version, such as 10m, S2 or v1. Its number tells no rasters apart."""


class Named(Protocol):
    """A raster, of which only the names matter."""

    @property
    def path(self) -> str: ...

    @property
    def scene(self) -> str | None:
        """If TerraSigma made this raster, the file name of the scene that it was predicted from."""


@dataclass(frozen=True)
class _Name:
    """A raster's name, split into words and numbers."""

    words: Words
    distinctive: Words
    """The words without the beginning and the end that all the names in its list share."""


def stem(path: str) -> str:
    """Return a raster's file name without its extension."""
    return re.sub(r"\.\w+$", "", file_name(path))


def words_of(name: str) -> Words:
    """Split a name into its words and numbers, ignoring letter case and leading zeros."""
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", name.casefold()))


def telling_names(rasters: Sequence[Named]) -> list[str]:
    """Return a name for each raster that tells it from the others.

    That is its file name. If those repeat, it is the name of the scene that the raster was
    predicted from. If those are unknown or repeat too, it is the path from their common folder.
    """
    names = [stem(raster.path) for raster in rasters]
    if len(set(names)) < len(names) and all(raster.scene for raster in rasters):
        names = [stem(raster.scene or "") for raster in rasters]
    if len(set(names)) < len(names):
        paths = [os.path.abspath(raster.path) for raster in rasters]
        common = os.path.commonprefix(paths).rfind(os.sep)
        names = [re.sub(r"\.\w+$", "", path[common + 1 :]) for path in paths]
    return names


def periods_of(*lists: Sequence[Named]) -> list[list[Period | None]]:
    """Return the date of each raster in each of the lists, or None where no name gives one.

    It comes from the raster's name, from the name of its scene or of its layer in QGIS, or from a
    folder that is called by a date, unless all the rasters lie in that folder.
    """
    folders = {os.path.dirname(os.path.abspath(r.path)) for rasters in lists for r in rasters}

    def period_of(raster: Named, name: str) -> Period | None:
        names = [stem(raster.path), name, raster.scene or "", layer_name(raster.path)]
        folder = os.path.dirname(os.path.abspath(raster.path))
        holds_all = all((other + os.sep).startswith(folder + os.sep) for other in folders)
        if not holds_all and not words_of(without_dates(os.path.basename(folder))):
            names.append(os.path.basename(folder))
        return next(filter(None, map(period_in, names)), None)

    return [list(map(period_of, rasters, telling_names(rasters))) for rasters in lists]


def _split(names: Sequence[str]) -> list[_Name]:
    """Split each name into words. A resolution, sensor or version that they all have is dropped."""
    names = [name.casefold() for name in names]
    shared = set.intersection(*(set(_INCIDENTAL.findall(name)) for name in names))
    split = [
        words_of(_INCIDENTAL.sub(lambda match: " " if match[0] in shared else match[0], name))
        for name in names
    ]
    if len(split) == 1:
        return [_Name(split[0], distinctive=split[0])]
    head = len(os.path.commonprefix(split))
    tail = len(os.path.commonprefix([words[head:][::-1] for words in split]))
    return [_Name(words, distinctive=words[head : len(words) - tail]) for words in split]


def _contains(whole: Words, part: Words) -> bool:
    return bool(part) and any(whole[i : i + len(part)] == part for i in range(len(whole)))


def _fits_by_words(scenes: Sequence[str], others: Sequence[str]) -> list[dict[int, bool]]:
    """For each of the `others`, return the scenes whose names fit, and whether they fit exactly.

    Two names fit if they are equal, or if one contains the distinctive words of the other. They
    fit exactly if they are equal, or if their distinctive words are.
    """
    scene_names = _split(scenes)
    scenes_with_word: dict[str, set[int]] = defaultdict(set)
    for index, scene in enumerate(scene_names):
        for word in scene.words:
            scenes_with_word[word].add(index)
    fits_of_name: dict[_Name, dict[int, bool]] = {}
    other_names = _split(others)
    for other in set(other_names):
        fits = fits_of_name[other] = {}
        for index in {
            i for word in other.distinctive or other.words for i in scenes_with_word[word]
        }:
            scene = scene_names[index]
            is_equal = scene.words == other.words
            if (
                is_equal
                or _contains(scene.words, other.distinctive)
                or _contains(other.words, scene.distinctive)
            ):
                fits[index] = is_equal or scene.distinctive == other.distinctive
    return [fits_of_name[other] for other in other_names]


class NameFits:
    """Compares the name of each of some other rasters with the names of all the scenes."""

    def __init__(self, scenes: Sequence[Named], others: Sequence[Named]) -> None:
        names = telling_names(scenes), telling_names(others)
        self._by_words = _fits_by_words(*names)
        self._by_undated_words = _fits_by_words(*([*map(without_dates, some)] for some in names))
        self._scene_spans, self._other_spans = (
            np.array([(period.start, period.end) if period else (np.nan,) * 2 for period in some])
            for some in periods_of(scenes, others)
        )

    def days_apart(self, other: int) -> Floats:
        """Return the time between a raster and each scene. It is NaN where a date is unknown.

        It is negative where their periods overlap.
        """
        (starts, ends), (start, end) = self._scene_spans.T, self._other_spans[other]
        days: Floats = np.maximum(starts - end, start - ends)
        return days

    def fits(self, other: int) -> Integers:
        """Return how well a raster's name fits that of each scene. 0 means not at all."""
        days = self.days_apart(other)
        is_same_day = np.floor(self._scene_spans[:, 0]) == np.floor(self._other_spans[other, 0])
        fits: Integers = np.where(days < 0, SAME_PERIOD, SAME_DAY * is_same_day)
        # Where both names have a date, a number that the two dates share means nothing.
        sharing_words = {scene for scene in self._by_words[other] if np.isnan(days[scene])}
        fits[list(sharing_words | set(self._by_undated_words[other]))] += SHARED_WORDS
        fits[[scene for scene, is_exact in self._by_words[other].items() if is_exact]] += SAME_NAME
        return fits
