"""Which rasters belong to which scene: by location, and where that cannot tell, by file name."""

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


@dataclass(frozen=True)
class Located:
    """A raster that need not stay open."""

    path: str
    grid: Grid
    files: Sequence[str] = ()
    scene: str | None = None
    """The file name of the predictors, if it is one of our results."""

    @classmethod
    def of(cls, path: str) -> Located:
        with Raster(path) as raster:
            return cls(path, raster.grid, raster.files, Tags.of(raster).scene)

    @property
    def name(self) -> str:
        return layer_name(self.path)


def _outlines(rasters: Sequence[Located]) -> Geometries:
    """In their own CRS if they share one, else in degrees, with a copy across the date line."""
    shared = all(raster.grid.crs == rasters[0].grid.crs for raster in rasters)
    outlines = []
    for raster in rasters:
        grid = raster.grid
        box = shapely.segmentize(shapely.box(0, 0, 1, 1), 1 / 8)
        x, y = grid.transform @ tuple(
            shapely.get_coordinates(box).T * [[grid.width], [grid.height]]
        )
        shifts = [0]
        if not shared:
            x, y = transform_points(grid.crs, CRS.from_epsg(4326), x, y)
            if not np.isfinite(x).all():  # such as a whole disc, whose corners are in space
                x, y = np.array([-180, 180, 180, -180]), np.array([-90, -90, 90, 90])
            elif grid.crs and not grid.crs.is_geographic:
                x = np.unwrap(x, period=360)
            shifts += [-360] * bool(x.max() > 180) + [360] * bool(x.min() < -180)
        parts = [shapely.make_valid(shapely.Polygon(np.c_[x + shift, y])) for shift in shifts]
        outlines.append(shapely.union_all(parts))
    return np.array(outlines)


def _overlapping(first: Geometries, second: Geometries, share: float) -> list[tuple[int, int]]:
    """The pairs that have more than this share of the smaller one in common."""
    i, j = shapely.STRtree(second).query(first, "intersects")
    common = shapely.area(shapely.intersection(first[i], second[j]))
    kept = common > share * np.minimum(shapely.area(first[i]), shapely.area(second[j]))
    return list(zip(i[kept].tolist(), j[kept].tolist(), strict=True))


def _rivalled(outlines: Geometries) -> set[int]:
    """Those that share most of their ground with another, as dates of one place do."""
    places: dict[bytes, list[int]] = defaultdict(list)
    for index, key in enumerate(shapely.to_wkb(outlines)):
        places[key].append(index)
    groups = list(places.values())
    distinct = outlines[[group[0] for group in groups]]
    pairs = _overlapping(distinct, distinct, 0.5)
    return {index for i, j in pairs if i != j or len(groups[i]) > 1 for index in groups[i]}


def _words(rasters: Sequence[Located]) -> list[tuple[Words, Words]]:
    """Each name's words: those that set it apart from the others, and all of them.

    Where the file names repeat, the names of the scenes behind them count, or else the folders.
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
        return [(split[0], split[0])]
    head = len(os.path.commonprefix(split))
    tail = len(os.path.commonprefix([words[head:][::-1] for words in split]))
    return [(words[head : len(words) - tail], words) for words in split]


def _contains(whole: Words, part: Words) -> bool:
    return bool(part) and any(whole[i : i + len(part)] == part for i in range(len(whole)))


def _by_name(scenes: Sequence[Located], others: Sequence[Located]) -> list[list[int]]:
    """For each of the others, the scenes whose names fit its own best."""
    own, index = _words(scenes), defaultdict(set)
    for number, (_, words) in enumerate(own):
        for word in words:
            index[word].add(number)
    found = []
    for apart, words in _words(others):
        fits = {
            number: (own[number][0] == apart or own[number][1] == words)
            for number in set().union(*(index[word] for word in apart or words))
            if _contains(own[number][1], apart)
            or _contains(words, own[number][0])
            or own[number][1] == words
        }
        found.append(sorted(n for n, exact in fits.items() if exact or not any(fits.values())))
    return found


def pair(scenes: Sequence[Located], others: Sequence[Located], what: str) -> list[list[Located]]:
    """For each scene, its rasters among the `others`, which are called `what`."""
    paired: list[list[Located]] = [[] for _ in scenes]
    everywhere = list(range(len(scenes)))
    own: Geometries
    theirs: Geometries
    if all(raster.grid.pixel_size for raster in (*scenes, *others)):
        outlines = _outlines([*scenes, *others])
        own, theirs = outlines[: len(scenes)], outlines[len(scenes) :]
        dated_scenes, dated_others = _rivalled(own), _rivalled(theirs)
        tree = shapely.STRtree(own)
        near = [sorted(tree.query(outline, "intersects").tolist()) for outline in theirs]
    else:
        own = theirs = None
        dated_scenes = set(everywhere) if len(scenes) > 1 else set()
        dated_others, near = set(range(len(others))), [everywhere] * len(others)
    named = _by_name(scenes, others)
    for number, other in enumerate(others):
        fitting = [scene for scene in named[number] if scene in near[number]]
        chosen = near[number]
        unclear = [scene for scene in chosen if scene in dated_scenes]
        if own is None and len(others) > 1:
            unclear = chosen
        if unclear and number in dated_others:
            if own is not None and len(fitting) > 1 and _rivalled(own[fitting]):
                fitting = []
            if not fitting or (own is None and len(fitting) > 1):
                names = ", ".join(scenes[scene].name for scene in unclear[:3])
                raise Refusal(
                    f"It is unclear which scene {other.name} in {what} belongs to ({names}"
                    f"{', …' * (len(unclear) > 3)}): neither its location nor its name tells. "
                    "Give each pair a shared name, as in scene_2020.tif and labels_2020.tif."
                )
            chosen = fitting
        for scene in chosen:
            if own is None or _overlapping(own[[scene]], theirs[[number]], 1e-6):
                paired[scene].append(other)
    return paired
