"""A probability sample on a map: what the map says at each unit, and the strata of its design."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ..io.rasters.chunks import CHUNK
from ..io.rasters.grid import Grid, overlap
from ..io.rasters.reading import BandSource
from ..io.tables.fields import matching_fields, texts_of
from ..io.tables.table import Table
from ..io.vectors import covered, polygons_of
from ..support.arrays import Floats, Geometries, Integers
from ..support.feedback import Feedback
from ..support.names import listed
from .labels.classes import check_codes
from .population import PURPOSE, STRATUM, STRATUM_AREA, Population

_AREA_TOLERANCE = 0.01
"""The strata that a sample carries must have the population's area, within this share."""


def values_at(
    read: Callable[[Window], Floats], grid: Grid, shapes: Geometries, averages: bool
) -> Floats:
    """Return a map's value at each shape, which is in its pixels, or NaN where it has none.

    With `averages`, a plot takes the mean of the pixels whose centres it holds.
    """
    places = np.floor(shapely.bounds(shapely.point_on_surface(shapes))[:, :2])
    is_inside = ((places >= 0) & (places < (grid.width, grid.height))).all(axis=1)
    values = np.full(len(shapes), np.nan)
    chunks = np.where(is_inside[:, None], places // CHUNK, -1).astype(int)
    for column, row in np.unique(chunks[is_inside], axis=0).tolist():
        own = np.flatnonzero((chunks == (column, row)).all(axis=1))
        columns, rows = (places[own] % CHUNK).astype(int).T
        values[own] = read(overlap(Window(column * CHUNK, row * CHUNK, CHUNK, CHUNK), grid.window))[
            rows, columns
        ]
    for plot in np.flatnonzero(
        averages & ~np.isnan(values) & (shapely.get_dimensions(shapes) == 2)
    ):
        left, top, right, bottom = map(int, shapes[plot].bounds)
        window = overlap(Window(left, top, right - left + 1, bottom - top + 1), grid.window)
        inside = read(window)[covered(shapes[[plot]], window)]
        if (~np.isnan(inside)).any():
            values[plot] = np.nanmean(inside)
    return values


@dataclass
class Census:
    """Sums over every pixel of the population. The lists have the whole first, and then each zone."""

    areas: Floats
    pixels: Floats
    sums: Floats
    """The sums of the map's values times the pixels' areas."""
    by_class: list[Counter[int]]
    """The area of each of the map's classes, if it has classes."""
    by_stratum: Counter[int]


def _areas_by_code(codes: Floats, areas: Floats, name: str) -> Counter[int]:
    distinct, inverse = np.unique(codes, return_inverse=True)
    return Counter(
        dict(zip(check_codes(distinct, name), np.bincount(inverse, areas).tolist(), strict=False))
    )


def census(
    population: Population,
    has_classes: bool,
    strata: tuple[BandSource, str] | None,
    zones: Sequence[Geometries],
    feedback: Feedback,
) -> Census:
    """Add up the whole population. A pixel belongs to each zone that holds its centre."""
    tree = shapely.STRtree(zones)
    count = 1 + len(zones)
    of_classes = [Counter[int]() for _ in range(count)]
    total = Census(np.zeros(count), np.zeros(count), np.zeros(count), of_classes, Counter())

    def work(window: Window) -> tuple[list[tuple[int, Floats, Counter[int]]], Counter[int]]:
        values, areas = population.read(window), population.ground.areas(window)
        is_counted = ~np.isnan(values)
        (top, bottom), (left, right) = window.toranges()
        nearby = tree.query(shapely.box(left, top, right, bottom)).tolist()
        parts = []
        for index in (-1, *nearby):
            own = (
                is_counted if index < 0 else is_counted & covered(polygons_of(zones[index]), window)
            )
            sums = np.array([areas[own].sum(), own.sum(), (values[own] * areas[own]).sum()])
            by_class = (
                _areas_by_code(values[own], areas[own], population.name)
                if has_classes
                else Counter()
            )
            parts.append((index + 1, sums, by_class))
        if not strata:
            return parts, parts[0][2]
        return parts, _areas_by_code(
            strata[0].read(window)[0][is_counted], areas[is_counted], strata[1]
        )

    for parts, by_stratum in population.sweep(work, feedback):
        total.by_stratum.update(by_stratum)
        for index, (area, pixels, weighted_sum), by_class in parts:
            total.areas[index] += area
            total.pixels[index] += pixels
            total.sums[index] += weighted_sum
            total.by_class[index].update(by_class)
    if not total.areas[0]:
        raise population.empty()
    return total


def carried_design(features: Table) -> tuple[Floats, dict[int, float]] | None:
    """Return each unit's stratum and each stratum's area, if `sample` has written them into the layer.

    Points that were drawn to improve a model are refused.
    """
    names = features.columns.column_names
    for field in matching_fields(PURPOSE, names):
        if "improve" in texts_of(features.columns[field].unique()):
            raise Refusal(
                f"{features.name} was drawn to improve a model, so it is no random sample. Draw "
                "another with PURPOSE set to validate."
            )
    # A shapefile keeps only ten letters of a field's name.
    area_fields = matching_fields(STRATUM_AREA, names) or matching_fields(STRATUM_AREA[:10], names)
    if not (matching_fields(STRATUM, names) and area_fields):
        return None
    strata, areas = features.numbers(STRATUM), features.numbers(area_fields[0])
    if np.isnan(strata + areas).any():
        raise Refusal(
            f"Some points of {features.name} have no {STRATUM}, so they were not drawn with the "
            "others. Remove them, because points that are placed by hand bias the estimate."
        )
    return strata, dict(zip(strata.astype(int).tolist(), areas.tolist(), strict=True))


def check_strata(
    strata: Floats, areas: dict[int, float], whole: float, names: dict[int, str], source: str
) -> tuple[Integers, Floats, list[str]]:
    """Return the index of each unit's stratum, the strata's shares, and any warning about them.

    `whole` is the population's area, and messages say that the strata come from `source`.
    """
    if abs(sum(areas.values()) / whole - 1) > _AREA_TOLERANCE:
        raise Refusal(
            f"The strata of {source} cover {sum(areas.values()) / whole:.0%} of the map's area. Give "
            "the map and the MASK that the sample was drawn from, with all of its points."
        )
    codes = sorted(areas)
    indexes = np.searchsorted(codes, strata)
    counts = np.bincount(indexes, minlength=len(codes))
    shares = np.array([areas[code] for code in codes]) / sum(areas.values())

    def with_count(count: int) -> list[str]:
        own = np.flatnonzero(counts == count)
        return [
            f"{names.get(codes[i], f'stratum {codes[i]}')} ({shares[i]:.2%} of the area)"
            for i in own
        ]

    if empty := with_count(0):
        raise Refusal(
            f"These strata have no point with a reference: {listed(empty)}. Draw at least two points "
            "in each, or mask them. If the sample was not stratified, set DESIGN to simple."
        )
    if not (single := with_count(1)):
        return indexes, shares, []
    return (
        indexes,
        shares,
        [
            f"These strata have only one point: {listed(single)}. One point shows no "
            "variance, so the largest of the others is assumed. Draw more points there."
        ],
    )
