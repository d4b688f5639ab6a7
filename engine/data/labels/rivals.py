"""Choose among label rasters that have values on the same pixels of one scene.

Strips or tiles of one survey complete each other. Two surveys of the same ground are rivals: their
average is true of neither date, and of neither variable. Quality rasters are chosen in this way too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import combinations

import numpy as np
import shapely
from rasterio.enums import Resampling
from rasterio.windows import Window, union

from ....jobs.errors import Refusal
from ...io.rasters.grid import overlap, split
from ...io.rasters.reading import BandSource
from ...io.rasters.resampling import aligned
from ...support.arrays import Floats
from ..file_names import periods_of
from ..outlines import SAME_PLACE_SHARE, outlines_of, overlapping, sharing_a_place
from ..pairing import Located, Match, are_located, match, unclear

Opener = Callable[[Located], AbstractContextManager[BandSource]]

_LEAST_BOX_SHARE = 0.25
"""The pixels of two rasters are compared if their outlines share this part of the smaller one."""

_SQUARE_SIDE = 128
_SQUARES_WITH_VALUES, _MOST_SQUARES = 64, 4096
"""A raster is sampled until this many squares had values, or until this many have been read."""

_MOST_BIAS, _MOST_SCATTER = 0.1, 0.5
"""Two rasters agree if their mean and their root mean squared difference are at most these shares
of the standard deviation of their values."""

_ONE_SURVEY_DAYS = 90
"""Rasters whose dates are further apart than this are not parts of one survey."""


class _Comparison:
    """Finds out which rasters are rivals on the ground of a job's scenes."""

    def __init__(
        self, scenes: Sequence[Located], others: Sequence[Located], opener: Opener
    ) -> None:
        self._scenes = scenes
        self._others = {other.path: other for other in others}
        self._periods = dict(
            zip(self._others, periods_of([*self._others.values()])[0], strict=True)
        )
        self._open = opener
        self._outlines = None
        if are_located([*scenes, *others]):
            outlines = outlines_of([raster.grid for raster in (*scenes, *others)])
            ground = shapely.envelope(shapely.geometrycollections(outlines[: len(scenes)]))
            on_ground = shapely.intersection(outlines[len(scenes) :], ground)
            self._outlines = dict(zip((other.path for other in others), on_ground, strict=True))
        self.are_rivals = cache(self._are_rivals)

    def neighbours(self, matches: Sequence[Match]) -> set[tuple[int, int]]:
        """Return the index pairs, in rising order, of the rasters that may be rivals."""
        if self._outlines is None:
            return set(combinations(range(len(matches)), 2))
        outlines = np.array([self._outlines[found.raster.path] for found in matches])
        return {(i, j) for i, j in overlapping(outlines, outlines, _LEAST_BOX_SHARE) if i < j}

    def _are_rivals(self, first: str, second: str) -> bool:
        """Return whether most values of one raster lie where the other has different ones."""
        for own, other in ((first, second), (second, first)):
            values, other_values = self._sample(self._others[own], self._others[other])
            is_shared = ~np.isnan(values + other_values)
            if is_shared.sum() > SAME_PLACE_SHARE * (~np.isnan(values)).sum():
                is_one_survey = self._may_be_one_survey(first, second)
                return not all(
                    _agree(values[band, shared], other_values[band, shared], is_one_survey)
                    for band, shared in enumerate(is_shared)
                    if shared.any()
                )
        return False

    def _may_be_one_survey(self, first: str, second: str) -> bool:
        """Return whether the dates of two rasters allow them to be parts of one survey."""
        a, b = self._periods[first], self._periods[second]
        return a is None or b is None or a.overlaps(b) or abs(a.start - b.start) < _ONE_SURVEY_DAYS

    def _sample(self, own: Located, other: Located) -> tuple[Floats, Floats]:
        """Return both rasters' values, as (band, pixel), at some pixels where `own` has one."""
        squares = list(split(self._window_on_scenes(own), _SQUARE_SIDE, _SQUARE_SIDE))
        with self._open(own) as source, self._open(other) as other_source:
            on_grid = aligned(other_source, source.grid, other.name, method=Resampling.nearest)
            samples = [np.empty((2, source.count, 0), np.float32)]
            for index in np.random.default_rng(0).permutation(len(squares))[:_MOST_SQUARES]:
                values = source.read(squares[index])
                if (has_value := ~np.isnan(values).all(axis=0)).any():
                    samples.append(np.array([values, on_grid.read(squares[index])])[..., has_value])
                if len(samples) > _SQUARES_WITH_VALUES:
                    break
        own_values, other_values = np.concatenate(samples, axis=2)
        return own_values, other_values

    def _window_on_scenes(self, raster: Located) -> Window:
        """Return the window of a raster that holds all of its pixels that lie on the scenes."""
        whole = raster.grid.window
        if self._outlines is None:
            return whole
        windows = [scene.grid.window_in(raster.grid, scene.grid.window) for scene in self._scenes]
        inside = [part for window in windows if window and (part := overlap(window, whole))]
        return Window(*map(int, union(*inside).flatten())) if inside else whole


def _agree(first: Floats, second: Floats, is_one_survey: bool) -> bool:
    """Return whether two rasters hold the same values, up to the noise within one survey."""
    if np.allclose(first, second, atol=0):
        return True
    differences, spread = first.astype(float) - second, first.std(dtype=float)
    return is_one_survey and bool(
        abs(differences.mean()) <= _MOST_BIAS * spread
        and np.sqrt(np.square(differences).mean()) <= _MOST_SCATTER * spread
    )


def pair_without_rivals(
    scenes: Sequence[Located], others: Sequence[Located], what: str, opener: Opener
) -> list[list[Match]]:
    """For each scene, return the rasters among the `others` that belong to it, the best first.

    Of two rivals, a scene gets the one that suits its name or its date better. If neither does, the
    job is refused. `what` is the id of the parameter that holds the others, such as LABELS.
    """
    matches = match(scenes, others, what)
    if all(len(of_scene) < 2 for of_scene in matches):
        return matches
    scenes_of: dict[str, list[Located]] = defaultdict(list)
    for scene, of_scene in zip(scenes, matches, strict=True):
        for found in of_scene:
            scenes_of[found.raster.path].append(scene)

    comparison = _Comparison(scenes, others, opener)
    beaten = set()
    kept: list[list[Match]] = []
    for scene, of_scene in zip(scenes, matches, strict=True):
        ranked = sorted(of_scene, key=lambda m: (-m.fit, np.nan_to_num(m.days_apart, nan=np.inf)))
        neighbours = comparison.neighbours(ranked) if len(ranked) > 1 else set()
        chosen: list[int] = []
        for index, found in enumerate(ranked):
            rivals = (
                ranked[other]
                for other in chosen
                if (other, index) in neighbours
                and comparison.are_rivals(*sorted([ranked[other].raster.path, found.raster.path]))
            )
            if (rival := next(rivals, None)) is None:
                chosen.append(index)
            elif rival.beats(found):
                beaten.add(found.raster.path)
            elif not rival.fit and len(scenes_of[rival.raster.path]) > 1 and _repeat(scenes):
                raise unclear(rival.raster, what, scenes_of[rival.raster.path])
            else:
                raise _undecided(rival.raster, found.raster, scene, what)
        kept.append([ranked[index] for index in chosen])

    # A raster that belongs to none of the scenes must not go to one that merely lacks its own.
    for found in (found for of_scene in kept for found in of_scene):
        if not found.fit and found.raster.path in beaten:
            raise unclear(found.raster, what, scenes_of[found.raster.path])
    return kept


def _repeat(scenes: Sequence[Located]) -> bool:
    """Return whether the scenes show some place several times."""
    return bool(sharing_a_place(outlines_of([scene.grid for scene in scenes])))


def _undecided(first: Located, second: Located, scene: Located, what: str) -> Refusal:
    """Return the error for two rivals that suit a scene equally well."""
    return Refusal(
        f"{first.name} and {second.name} in {what} have different values for the same pixels of "
        f"{scene.name}, and no name says which belongs to it. Give only one of them, or put the "
        "date in the names, as in scene_2020.tif and labels_2020.tif. If they hold different "
        "target variables, join them into one raster with the algorithm Stack bands."
    )
