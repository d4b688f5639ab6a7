"""Find the rasters, such as labels, that belong to each scene.

Their location decides. Where several scenes show the ground that a raster covers, as the dates of
one place do, the names and the dates in them decide too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from ...jobs.errors import Refusal
from ..io.rasters.grid import Grid
from ..io.rasters.reading import Raster
from ..io.tags import Tags
from ..support.arrays import Floats, Geometries, Integers, Mask
from ..support.names import layer_name
from .file_names import SAME_NAME, SHARED_WORDS, NameFits
from .outlines import SAME_PLACE_SHARE, outlines_of, sharing_a_place

_LEAST_OVERLAP_SHARE = 1e-6
"""Two rasters that share no more than this part of the smaller one only touch."""

_CLEARLY_NEARER_DAYS = 360
"""Of two dates that do not fit, one is preferred only if it is nearer by about a year."""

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
class Match:
    """A raster that may belong to a scene, and how well their names agree."""

    raster: Located
    fit: int
    """How well the names fit, from `NameFits.fits`. 0 means that only the location does."""
    days_apart: float
    """The time between the dates in the two names, or NaN if one has no date."""

    def beats(self, other: Match) -> bool:
        """Return whether this raster's name or date suits the scene better than the other's."""
        return bool(_is_better(self.fit, self.days_apart, other.fit, other.days_apart))


def _is_better(
    fit: int, days_apart: float, other_fit: int | Integers, other_days_apart: float | Floats
) -> Mask:
    """Return whether two names agree better than others do: by their fit, or else by their dates."""
    is_nearer = (fit == other_fit) & (other_days_apart - days_apart >= _CLEARLY_NEARER_DAYS)
    return np.asarray((fit > other_fit) | (is_nearer & (days_apart >= 0)))


def unclear(other: Located, what: str, candidates: Sequence[Located]) -> Refusal:
    """Return the error for a raster that could belong to any of these scenes."""
    names = [scene.name for scene in candidates[:_MOST_LISTED_SCENES]]
    if len(candidates) > _MOST_LISTED_SCENES:
        names.append("…")
    return Refusal(
        f"It is unclear which scene {other.name} in {what} belongs to ({', '.join(names)}): "
        "neither its location nor its name tells. "
        "Give each pair a shared name, as in scene_2020.tif and labels_2020.tif."
    )


def _best_scenes(
    outline: shapely.Geometry, scenes: Geometries, fits: Integers, days_apart: Floats
) -> list[int]:
    """Return the indexes of those scenes that a raster with this outline belongs to.

    It does not belong to a scene if others that suit it better show most of the same ground.
    """
    chosen: list[int] = []
    is_open = np.ones(len(scenes), bool)
    better: list[int] = []
    better_ground = shapely.Polygon()
    for scene in np.lexsort((days_apart, -fits)).tolist():
        if not is_open[scene]:
            continue
        shared = shapely.intersection(scenes[scene], outline)
        if shared.area <= _LEAST_OVERLAP_SHARE * min(scenes[scene].area, outline.area):
            continue
        rivals = [
            other
            for other in chosen
            if _is_better(fits[other], days_apart[other], fits[scene], days_apart[scene])
        ]
        if rivals != better:
            better_ground, better = shapely.union_all(scenes[rivals]), rivals
        if shapely.intersection(shared, better_ground).area > SAME_PLACE_SHARE * shared.area:
            continue
        chosen.append(scene)
        if shared.area > 0.99 * outline.area:  # This saves time where a place has many dates.
            is_open &= ~_is_better(fits[scene], days_apart[scene], fits, days_apart)
    return chosen


def _match_by_location(scenes: Sequence[Located], others: Sequence[Located]) -> list[list[Match]]:
    """Give each of the `others` to the scenes that it overlaps, and that suit its name best."""
    outlines = outlines_of([raster.grid for raster in (*scenes, *others)])
    scene_outlines, other_outlines = outlines[: len(scenes)], outlines[len(scenes) :]
    tree = shapely.STRtree(scene_outlines)
    names = NameFits(scenes, others)
    matches: list[list[Match]] = [[] for _ in scenes]
    for index, (other, outline) in enumerate(zip(others, other_outlines, strict=True)):
        near = np.sort(tree.query(outline))
        fits, days_apart = names.fits(index)[near], names.days_apart(index)[near]
        for chosen in _best_scenes(outline, scene_outlines[near], fits, days_apart):
            matches[near[chosen]].append(Match(other, int(fits[chosen]), days_apart[chosen]))
    return matches


def _match_by_name(
    scenes: Sequence[Located], others: Sequence[Located], what: str
) -> list[list[Match]]:
    """Give each of the `others` to the one scene whose name fits. A single pair needs no names.

    A raster that has another date than all the scenes belongs to none of them.
    """
    names = NameFits(scenes, others)
    matches: list[list[Match]] = [[] for _ in scenes]
    for index, other in enumerate(others):
        fits, days_apart = names.fits(index), names.days_apart(index)
        # Without a location, a shared year says less than a shared word.
        best = np.flatnonzero(fits & SAME_NAME)
        if not len(best):
            best = np.flatnonzero(fits & SHARED_WORDS)
        best = best[fits[best] == fits[best].max()] if len(best) else np.flatnonzero(fits)
        if len(scenes) == len(others) == 1:
            best = np.zeros(1, int)
        if len(best) == 1:
            matches[best[0]].append(Match(other, int(fits[best[0]]), days_apart[best[0]]))
        elif len(best) or len(others) == 1 or np.isnan(days_apart).any():
            raise unclear(other, what, scenes)
    return matches


def are_located(rasters: Sequence[Located]) -> bool:
    """Return whether all the rasters are georeferenced."""
    return all(raster.grid.pixel_size for raster in rasters)


def match(scenes: Sequence[Located], others: Sequence[Located], what: str) -> list[list[Match]]:
    """For each scene, return the rasters among the `others` that may belong to it.

    `what` is the id of the parameter that holds the others, such as LABELS, for messages. If any
    raster is not georeferenced, only the names count.
    """
    if are_located([*scenes, *others]):
        return _match_by_location(scenes, others)
    return _match_by_name(scenes, others, what)


def pair(scenes: Sequence[Located], others: Sequence[Located], what: str) -> list[list[Located]]:
    """For each scene, return the maps among the `others` that belong to it, as `match` does.

    One scene may get several maps of its place. But where both the scenes and the maps show a
    place several times, each map's name must say which scene it is for.
    """
    matches = match(scenes, others, what)
    if are_located([*scenes, *others]):
        outlines = outlines_of([raster.grid for raster in (*scenes, *others)])
        repeated_scenes = sorted(sharing_a_place(outlines[: len(scenes)]))
        repeated_paths = {others[index].path for index in sharing_a_place(outlines[len(scenes) :])}
        for scene in repeated_scenes:
            for found in matches[scene]:
                if not found.fit and found.raster.path in repeated_paths:
                    raise unclear(found.raster, what, [scenes[index] for index in repeated_scenes])
    return [[found.raster for found in of_scene] for of_scene in matches]
