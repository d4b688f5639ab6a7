"""Tell several scenes of one place from several predictor layers of it.

Other tools take elevation, wetness and slope as three layers. Here each raster is a scene with all
the bands, so those three would be learnt as three dates of one band.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.enums import Resampling

from ...jobs.errors import Refusal
from ..io.rasters.grid import sample_windows
from ..io.rasters.reading import Content, Raster
from ..io.rasters.resampling import aligned
from ..support.arrays import Floats
from ..support.units import same_units
from .bands import Names, match_bands
from .file_names import periods_of, telling_names, words_of
from .outlines import SAME_PLACE_SHARE, outlines_of, overlapping
from .pairing import Located
from .periods import MONTH_NUMBERS, Period, without_dates
from .quantities import are_known_to_differ, telling_words

_TIME_WORDS = {
    *MONTH_NUMBERS,
    *words_of("spring summer autumn fall winter wet dry morning evening"),
    *words_of("before after pre post early late old new"),
}
"""Words by which the dates of one place are told apart."""

_LAYER_WORDS = words_of(
    "b band bio c ch channel covariate feature layer pc pca pred predictor var variable x"
)
"""Words that are followed by the number of a predictor, as in B04 or bio12."""

_SAME_EXTENT_SHARE = 0.9
"""Two rasters have one extent if they share more than this part of the larger one."""


@dataclass(frozen=True)
class _Input:
    """One of the rasters that are given as scenes."""

    scene: Located
    name: str
    period: Period | None
    outline: shapely.Geometry


def refuse_layers_as_scenes(
    scenes: Sequence[Located],
    bands: Sequence[int] | None,
    labels_of_scene: Sequence[Collection[str]] | None,
) -> None:
    """Refuse rasters that hold different predictors of one place, and would get the same labels.

    `labels_of_scene` holds the paths of each scene's label rasters. It is None for points or plots.
    """
    if len(scenes) < 2 or len({scene.grid.crs is None for scene in scenes}) > 1:
        return
    outlines = outlines_of([scene.grid for scene in scenes])
    inputs = list(map(_Input, scenes, telling_names(scenes), periods_of(scenes)[0], outlines))
    # Each raster is compared with the first of its place, and with the first of its date there.
    firsts: list[int] = []
    first_of_date: dict[tuple[int, Period | None], int] = {}
    for index, given in enumerate(inputs):
        pairs = overlapping(outlines[[index]], outlines[firsts], SAME_PLACE_SHARE)
        first = min((firsts[place] for _, place in pairs), default=index)
        if first == index:
            firsts.append(index)
        for other in {first, first_of_date.setdefault((first, given.period), index)} - {index}:
            share_labels = not labels_of_scene or {*labels_of_scene[other]} & {
                *labels_of_scene[index]
            }
            if share_labels and (reason := _why_layers(inputs[other], given, bands)):
                raise Refusal(
                    f"{scenes[other].name} and {given.scene.name} in INPUTS show the same ground, "
                    f"and seem to be different predictors, because {reason}. Each raster in INPUTS "
                    "is a scene of its own, with all the bands. Join the predictors into one raster "
                    "with the algorithm Stack bands, and give that to Train and to Predict. If they "
                    "are dates of the same predictors, put the dates in their names, as in "
                    "ndvi_2020.tif and ndvi_2021.tif."
                )


def _why_layers(first: _Input, second: _Input, bands: Sequence[int] | None) -> str | None:
    """Return why two rasters of one place seem to be different predictors, or None if they do not."""
    with (
        Raster(first.scene.path, Content.PREDICTORS) as a,
        Raster(second.scene.path, Content.PREDICTORS) as b,
    ):
        a.select(bands or a.bands)
        try:
            b.select(match_bands(b, a.names, bands, a.name))
        except Refusal:
            a_names, b_names = ([without_dates(name or "") for name in r.names] for r in (a, b))
            if a_names == b_names or _band_words(a.names) & _band_words(b.names):
                raise
            return "they have different bands"
        if not all(map(same_units, a.units, b.units)):
            return "they have different units"
        if (a_words := _band_words(a.names)) and (b_words := _band_words(b.names)):
            return None if a_words & b_words else "they have different bands"
        is_single = a.count == 1
        if is_single and _name_different_layers(first.name, second.name):
            return "their names say so"
        are_dates = bool(first.period and second.period and first.period != second.period)
        differing = {*words_of(without_dates(first.name))} ^ {*words_of(without_dates(second.name))}
        if (are_dates and not differing) or (differing and differing <= _TIME_WORDS):
            return None
        a_values, b_values = _shared_values(a, b)
    if not a_values.size or np.allclose(a_values, b_values, rtol=1e-3, atol=0):
        return None  # They are parts of one image.
    if 2 * sum(map(_lie_apart, a_values, b_values)) > len(a_values):
        return "their values are not alike"
    shared_area = shapely.intersection(first.outline, second.outline).area
    have_one_extent = shared_area > _SAME_EXTENT_SHARE * max(
        first.outline.area, second.outline.area
    )
    if is_single and have_one_extent and not are_dates and not all(map(_counts, differing)):
        return "each has one band, and their names give no different dates"
    return None


def _band_words(names: Names) -> set[frozenset[str]]:
    """Return what each band's name says about its quantity, leaving out names that say nothing."""
    if len(names) > 1:  # Among several bands, B02 and B03 are names too.
        return {frozenset(words_of(without_dates(name or ""))) for name in names} - {frozenset()}
    return {telling_words(names[0]) - _TIME_WORDS} - {frozenset()}


def _name_different_layers(first: str, second: str) -> bool:
    """Return whether two file names mean different predictors, as those with B04 and B08 do."""
    a, b = (words_of(without_dates(name)) for name in (first, second))
    for word in {*_LAYER_WORDS}.intersection(a, b):
        following = {"".join(words[words.index(word) + 1 :][:1]) for words in (a, b)}
        if len(following) == 2 and all(map(str.isdigit, following)):
            return True
    return are_known_to_differ(first, second)


def _counts(word: str) -> bool:
    """Return whether a word can count the scenes of one place, as in pass_2, scene_b or june."""
    return word.isdigit() or word in _TIME_WORDS or word in tuple("abcdef")


def _shared_values(first: Raster, second: Raster) -> tuple[Floats, Floats]:
    """Return both rasters' values, as (band, pixel), at some pixels where both have them all."""
    on_grid = aligned(second, first.grid, second.name, method=Resampling.nearest)
    samples = []
    for window in sample_windows(first.grid):
        both = np.array([first.read(window), on_grid.read(window)])
        samples.append(both[..., ~np.isnan(both).any(axis=(0, 1))])
    first_values, second_values = np.concatenate(samples, axis=2)
    return first_values, second_values


def _lie_apart(first: Floats, second: Floats) -> bool:
    """Return whether the ranges of two samples do not overlap, leaving out their extremes."""
    lows, highs = np.transpose([np.percentile(values, (1, 99)) for values in (first, second)])
    return bool(lows.max() > highs.min())
