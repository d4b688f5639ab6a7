"""The `sample` job: draw points that test a map, or that would teach its model most."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.roles import ROLES
from ...jobs.sample import Sample
from ..data.labels.classes import check_codes
from ..data.population import PURPOSE, STRATUM, STRATUM_AREA, Population
from ..io.legends import Legend
from ..io.outputs import Outputs
from ..io.rasters.grid import transform_points
from ..io.rasters.legends import legend_of
from ..io.tables.points import DEGREES
from ..io.tables.table import Table
from ..io.tables.writing import TableOutput
from ..io.tags import Tags
from ..statistics.sampling import Spacing, allocate, informative, strata_breaks
from ..support.arrays import Floats
from ..support.feedback import Feedback, Stage
from ..support.names import counted, listed

_CANDIDATES = 50_000

_SPARE_FACTOR = 20
"""With a least distance, this many times the wanted points are drawn, to choose from."""

KEY, COLUMN, ROW, VALUE = range(4)
"""The columns of a table of drawn pixels. The pixels with the lowest keys are a random sample."""


def _lowest(pixels: Floats, count: int) -> Floats:
    """Return the drawn pixels with the lowest keys."""
    return pixels[np.argpartition(pixels[:, KEY], count)[:count]] if len(pixels) > count else pixels


def _draw(
    population: Population,
    strata_of: Callable[[Floats], Floats],
    count: int,
    seed: int,
    feedback: Feedback,
) -> tuple[dict[int, Floats], Counter[int], Counter[int]]:
    """Draw up to `count` pixels in each stratum, each with a chance in proportion to its area.

    Return each stratum's pixels in random order, its area and its number of pixels.
    """

    def work(window: Window) -> list[tuple[int, Floats, Any, int]]:
        values = population.read(window)
        rows, columns = np.nonzero(~np.isnan(values))
        values, areas = values[rows, columns], population.ground.areas(window)[rows, columns]
        keys = np.random.default_rng([seed, window.row_off, window.col_off]).exponential(
            size=len(rows)
        )
        pixels = np.column_stack(
            [keys / areas, columns + window.col_off, rows + window.row_off, values]
        )
        strata = strata_of(values)
        masks = ((code, strata == code) for code in check_codes(np.unique(strata), population.name))
        return [
            (code, _lowest(pixels[own], count), areas[own].sum(), own.sum()) for code, own in masks
        ]

    drawn: dict[int, Floats] = {}
    areas, sizes = Counter[int](), Counter[int]()
    for by_stratum in population.sweep(work, feedback):
        for code, pixels, area, size in by_stratum:
            drawn[code] = _lowest(np.concatenate([drawn.get(code, pixels[:0]), pixels]), count)
            areas[code] += area
            sizes[code] += size
    if not drawn:
        raise population.empty()
    return {code: own[np.argsort(own[:, KEY])] for code, own in sorted(drawn.items())}, areas, sizes


def _places(population: Population, pixels: Floats) -> Floats:
    """Return where some drawn pixels lie, in metres from the map's corner."""
    places: Floats = pixels[:, [COLUMN, ROW]] * population.ground.steps(population.grid.window)
    return places


def _to_validate(
    job: Sample, population: Population, feedback: Feedback
) -> tuple[Floats, dict[str, Any]]:
    """Return a stratified random sample of pixels, and the fields that carry its design."""
    has_classes = population.has_classes(job.kind)
    breaks = None
    if not has_classes:
        drawn, _, _ = _draw(
            population, np.zeros_like, _CANDIDATES, job.seed + 1, Stage(feedback, 0, 0.5)
        )
        breaks, feedback = strata_breaks(drawn[0][:, VALUE], job.count), Stage(feedback, 0.5, 1)

    def strata_of(values: Floats) -> Floats:
        return values if breaks is None else 1.0 + np.digitize(values, breaks)

    spare = _SPARE_FACTOR if job.min_distance else 1
    drawn, areas, sizes = _draw(population, strata_of, spare * job.count, job.seed, feedback)
    if job.count < 2 * len(drawn):
        raise Refusal(
            f"{population.name} has {len(drawn)} classes, and each needs at least two points; raise "
            f"COUNT to {2 * len(drawn)}, or better to {50 * len(drawn)}."
        )
    by_area = np.array([areas[code] for code in drawn], float)
    available = np.array([sizes[code] for code in drawn])
    counts = allocate(by_area if has_classes else np.ones(len(drawn)), available, job.count)
    spacing, chosen = Spacing(job.min_distance or 0), {}
    for index in np.argsort(by_area):  # Rare strata have the fewest places to choose from.
        code, pixels = [*drawn.items()][index]
        accepted = (
            row
            for row, place in zip(pixels, _places(population, pixels), strict=True)
            if spacing.accepts(*place)
        )
        chosen[code] = list(islice(accepted, counts[index]))
    legend = legend_of(population.raster.dataset) if has_classes else Legend()
    names = {code: legend.names.get(code, f"stratum {code}") for code in drawn}
    feedback.info(
        f"The strata have these points: {listed([f'{names[c]} {len(chosen[c])}' for c in drawn])}."
    )
    if few := [names[code] for code in drawn if len(chosen[code]) < min(2, sizes[code])]:
        raise Refusal(f"MIN_DISTANCE leaves no room for two points in {listed(few)}; lower it.")
    pixels = np.random.default_rng(job.seed).permutation(np.concatenate([*chosen.values()]))
    strata = strata_of(pixels[:, VALUE]).astype(int)
    return pixels, {
        "reference": pa.nulls(len(pixels), pa.string() if has_classes else pa.float64()),
        STRATUM: strata,
        STRATUM_AREA: np.array([areas[code] for code in strata], float),
    }


def _to_improve(
    job: Sample, population: Population, feedback: Feedback
) -> tuple[Floats, dict[str, Any]]:
    """Return uncertain pixels that are spread over the map, and their field."""
    role = ROLES.get(Tags.of(population.raster).role or "")
    shows = role.shows if role else "classes" if population.has_classes(job.kind) else "uncertainty"
    if shows not in ("uncertainty", "applicability", "confidence"):
        raise Refusal(
            f"{population.name} shows {shows}, and not how unsure the model is. To improve, give the "
            "epistemic layer of the prediction as MAP."
        )
    drawn, _, _ = _draw(
        population, np.zeros_like, max(_CANDIDATES, 10 * job.count), job.seed, feedback
    )
    uncertainty = drawn[0][:, VALUE] * (-1 if shows == "confidence" else 1)
    spacing = Spacing(job.min_distance or 0)
    pixels = drawn[0][
        informative(_places(population, drawn[0]), uncertainty, job.count, spacing, job.seed)
    ]
    return pixels, {"map_value": pixels[:, VALUE]}


def run(job: Sample, feedback: Feedback) -> Results:
    with ExitStack() as stack:
        population = Population(job.map, job.band, job.mask, job.mask_values, stack)
        output = TableOutput(
            job.output, stack.enter_context(Outputs(population.files, feedback)), feedback
        )
        choose = _to_validate if job.purpose == "validate" else _to_improve
        pixels, added = choose(job, population, feedback)
        if len(pixels) < job.count:
            feedback.warning(f"There is room for only {counted(len(pixels), 'point')}.")
        grid = population.grid
        x, y = grid.transform @ (pixels[:, COLUMN] + 0.5, pixels[:, ROW] + 0.5)
        added[PURPOSE] = [job.purpose] * len(pixels)
        if grid.crs and (grid.crs.is_geographic or grid.crs.is_projected):
            added["lon"], added["lat"] = transform_points(grid.crs, DEGREES, x, y)
        else:
            added["x"], added["y"] = x, y
        numbers = pa.table({"point": np.arange(1, len(pixels) + 1)})
        output.write(Table(population.name, "", numbers, shapely.points(x, y), grid.crs), added, {})
    return {"OUTPUT": output.source}
