"""Find the rasters, such as labels, that belong to each scene.

Their location decides. Where it cannot, as with several dates of one place, the file names do.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.crs import CRS

from ...jobs.errors import Refusal
from ..io.rasters.grid import Grid, transform_points
from ..io.rasters.reading import Raster
from ..io.tags import Tags
from ..support.arrays import Geometries
from ..support.names import file_name, layer_name

Words = tuple[str, ...]

_SAME_PLACE_SHARE = 0.5
"""Two rasters show the same place if they share more than this part of the smaller one."""

_LEAST_OVERLAP_SHARE = 1e-6
"""Two rasters that share no more than this part of the smaller one only touch."""

_MOST_LISTED_SCENES = 3


@dataclass(frozen=True)
class Located:
    """A raster's path and its place on the ground, kept so that the file need not stay open."""

    path: str
    grid: Grid
    files: Sequence[str] = ()
    scene: str | None = None
    """If TerraSigma made this raster, the file name of the scene that it was predicted from."""

    @classmethod
    def of(cls, path: str) -> Located:
        with Raster(path) as raster:
            return cls(path, raster.grid, raster.files, Tags.of(raster).scene)

    @property
    def name(self) -> str:
        return layer_name(self.path)


@dataclass(frozen=True)
class _Name:
    """A raster's name, split into words and numbers."""

    words: Words
    distinctive: Words
    """The words without the beginning and the end that all the names in its list share."""


def _outlines(rasters: Sequence[Located]) -> Geometries:
    """Return the outline of each raster, in their CRS if they all share one, or else in degrees.

    An outline in degrees that crosses the date line gets a copy on the other side.
    """
    share_a_crs = all(raster.grid.crs == rasters[0].grid.crs for raster in rasters)
    outlines = []
    for raster in rasters:
        grid = raster.grid
        unit_square = shapely.segmentize(shapely.box(0, 0, 1, 1), 1 / 8)
        edge_pixels = shapely.get_coordinates(unit_square).T * [[grid.width], [grid.height]]
        x, y = grid.transform @ tuple(edge_pixels)
        shifts = [0]
        if not share_a_crs:
            x, y = transform_points(grid.crs, CRS.from_epsg(4326), x, y)
            if not np.isfinite(x).all():  # An image of the Earth's disc has its corners in space.
                x, y = np.array([-180, 180, 180, -180]), np.array([-90, -90, 90, 90])
            elif grid.crs and not grid.crs.is_geographic:
                x = np.unwrap(x, period=360)
            if x.max() > 180:
                shifts.append(-360)
            if x.min() < -180:
                shifts.append(360)
        copies = [shapely.make_valid(shapely.Polygon(np.c_[x + shift, y])) for shift in shifts]
        outlines.append(shapely.union_all(copies))
    return np.array(outlines)


def _overlapping(first: Geometries, second: Geometries, share: float) -> list[tuple[int, int]]:
    """Return the index pairs of outlines that have more than `share` of the smaller in common."""
    i, j = shapely.STRtree(second).query(first, "intersects")
    common = shapely.area(shapely.intersection(first[i], second[j]))
    kept = common > share * np.minimum(shapely.area(first[i]), shapely.area(second[j]))
    return list(zip(i[kept].tolist(), j[kept].tolist(), strict=True))


def _sharing_a_place(outlines: Geometries) -> set[int]:
    """Return the indexes of the outlines that mostly overlap another, as dates of one place do."""
    identical: dict[bytes, list[int]] = defaultdict(list)
    for index, key in enumerate(shapely.to_wkb(outlines)):
        identical[key].append(index)
    groups = list(identical.values())
    distinct = outlines[[group[0] for group in groups]]
    pairs = _overlapping(distinct, distinct, _SAME_PLACE_SHARE)
    return {index for i, j in pairs if i != j or len(groups[i]) > 1 for index in groups[i]}


def _split_names(rasters: Sequence[Located]) -> list[_Name]:
    """Split the name of each raster into words, ignoring letter case and leading zeros.

    If the file names repeat, the names of the scenes that the rasters were predicted from are used.
    If those are unknown or repeat too, the whole paths are used.
    """
    names = [re.sub(r"\.\w+$", "", file_name(raster.path)) for raster in rasters]
    if len(set(names)) < len(names) and all(raster.scene for raster in rasters):
        names = [re.sub(r"\.\w+$", "", raster.scene or "") for raster in rasters]
    if len(set(names)) < len(names):
        names = [os.path.abspath(raster.path) for raster in rasters]
    split = [
        tuple(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", name.casefold()))
        for name in names
    ]
    if len(split) == 1:
        return [_Name(split[0], distinctive=split[0])]
    head = len(os.path.commonprefix(split))
    tail = len(os.path.commonprefix([words[head:][::-1] for words in split]))
    return [_Name(words, distinctive=words[head : len(words) - tail]) for words in split]


def _contains(whole: Words, part: Words) -> bool:
    return bool(part) and any(whole[i : i + len(part)] == part for i in range(len(whole)))


def _scenes_by_name(scenes: Sequence[Located], others: Sequence[Located]) -> list[list[int]]:
    """For each of the `others`, return the indexes of the scenes whose names fit its name best.

    Two names fit if they are equal, or if one contains the distinctive words of the other. They
    fit exactly if they are equal, or if their distinctive words are. Exact fits are preferred.
    """
    scene_names = _split_names(scenes)
    scenes_with_word: dict[str, set[int]] = defaultdict(set)
    for index, scene in enumerate(scene_names):
        for word in scene.words:
            scenes_with_word[word].add(index)
    best_fits = []
    for other in _split_names(others):
        candidates = {
            i for word in other.distinctive or other.words for i in scenes_with_word[word]
        }
        fits, exact_fits = [], []
        for index in sorted(candidates):
            scene = scene_names[index]
            is_equal = scene.words == other.words
            if (
                is_equal
                or _contains(scene.words, other.distinctive)
                or _contains(other.words, scene.distinctive)
            ):
                fits.append(index)
                if is_equal or scene.distinctive == other.distinctive:
                    exact_fits.append(index)
        best_fits.append(exact_fits or fits)
    return best_fits


def _unclear(other: Located, what: str, candidates: Sequence[Located]) -> Refusal:
    """Return the error for a raster that could belong to any of these scenes."""
    names = [scene.name for scene in candidates[:_MOST_LISTED_SCENES]]
    if len(candidates) > _MOST_LISTED_SCENES:
        names.append("…")
    return Refusal(
        f"It is unclear which scene {other.name} in {what} belongs to ({', '.join(names)}): "
        "neither its location nor its name tells. "
        "Give each pair a shared name, as in scene_2020.tif and labels_2020.tif."
    )


def _pair_by_location(
    scenes: Sequence[Located], others: Sequence[Located], what: str
) -> list[list[Located]]:
    """Give each of the `others` to the scenes that it overlaps.

    Names decide only where both the scenes and the others show one place several times.
    """
    outlines = _outlines([*scenes, *others])
    scene_outlines, other_outlines = outlines[: len(scenes)], outlines[len(scenes) :]
    repeated_scenes = _sharing_a_place(scene_outlines)
    repeated_others = _sharing_a_place(other_outlines)
    tree = shapely.STRtree(scene_outlines)
    by_name = _scenes_by_name(scenes, others)
    paired: list[list[Located]] = [[] for _ in scenes]
    for index, other in enumerate(others):
        chosen = sorted(tree.query(other_outlines[index], "intersects").tolist())
        candidates = [scenes[scene] for scene in chosen if scene in repeated_scenes]
        if candidates and index in repeated_others:
            chosen = [scene for scene in by_name[index] if scene in chosen]
            if not chosen or (len(chosen) > 1 and _sharing_a_place(scene_outlines[chosen])):
                raise _unclear(other, what, candidates)
        for scene in chosen:
            if _overlapping(scene_outlines[[scene]], other_outlines[[index]], _LEAST_OVERLAP_SHARE):
                paired[scene].append(other)
    return paired


def _pair_by_name(
    scenes: Sequence[Located], others: Sequence[Located], what: str
) -> list[list[Located]]:
    """Give each of the `others` to the one scene whose name fits. A single pair needs no names."""
    if len(scenes) == len(others) == 1:
        return [list(others)]
    paired: list[list[Located]] = [[] for _ in scenes]
    for other, fitting in zip(others, _scenes_by_name(scenes, others), strict=True):
        if len(fitting) != 1:
            raise _unclear(other, what, scenes)
        paired[fitting[0]].append(other)
    return paired


def pair(scenes: Sequence[Located], others: Sequence[Located], what: str) -> list[list[Located]]:
    """For each scene, return the rasters among the `others` that belong to it.

    `what` is the id of the parameter that holds the others, such as LABELS, for messages. If any
    raster is not georeferenced, only the names count.
    """
    if all(raster.grid.pixel_size for raster in (*scenes, *others)):
        return _pair_by_location(scenes, others, what)
    return _pair_by_name(scenes, others, what)
