"""The `composite` job: combine the scenes of many dates into one raster, window by window."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import date

import numpy as np
from rasterio.enums import Resampling
from rasterio.windows import Window, union

from ...jobs.composite import Composite
from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.limits import MAX_BANDS, MAX_PIXELS
from ...jobs.tags import NODATA_TAG
from ..data.observations import Scene, connected, scenes_of
from ..data.periods import MONTH_NUMBERS
from ..data.stack_inputs import StackInputs, StackSettings, covered_window, finest
from ..io.outputs import Outputs
from ..io.rasters.chunks import CHUNK
from ..io.rasters.decoded import stored_chunk_shape
from ..io.rasters.environment import allow_many_open_files
from ..io.rasters.grid import Grid, overlap, split
from ..io.rasters.resampling import aligned
from ..io.rasters.writing import RasterWriter
from ..statistics.composites import first_days, percentiles, period_of, series
from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.names import counted, listed
from ..support.threads import Pipeline, threads_for
from ..support.units import same_units

_WINDOW_VALUES = 32 << 20
"""A window holds about this many values, counting all bands and dates."""

_MOST_BLOCK_SIDE = 4 * CHUNK

_MOST_SPREAD = 50
"""Scenes are refused if the rectangle around them has more than this many times their own area."""

_MONTHS = {number: name for name, number in MONTH_NUMBERS.items() if len(name) == 3}


def _suffixes(job: Composite) -> list[str]:
    """Return the endings of the names of the bands that are made of one band."""
    if job.method == "series":
        days = first_days(job.periods)
        return [f"_{_MONTHS[day.month]}{day.day if day.day > 1 else ''}" for day in days]
    return [f"_p{own:g}" for own in job.percentiles] if job.method == "percentiles" else [""]


def _around_all(scenes: Sequence[Scene]) -> Grid:
    """Return the grid of the finest scene, extended to cover the others."""
    grid = finest([scene.group for scene in scenes]).source.grid
    grids = [scene.group.source.grid for scene in scenes]
    others = [own for own in grids if own.crs and grid.crs and own.difference(grid)]
    places = [own.window_in(grid, own.window) for own in others]
    windows = [grid.window, *filter(None, places)]
    whole = union(*windows)
    areas = sum(own.width * own.height for own in windows)
    if whole.width * whole.height > min(_MOST_SPREAD * areas, MAX_PIXELS):
        raise Refusal("The scenes lie far apart; check their CRS, or give a grid as REFERENCE.")
    return grid.cropped(whole)


class _Combiner:
    """Makes the bands of the composite that come from one set of scenes."""

    def __init__(self, scenes: Sequence[Scene], grid: Grid, job: Composite) -> None:
        self._scenes, self._grid, self._job = scenes, grid, job
        self._covered = [
            covered_window(own.group.source.grid, own.group.raster.name, grid) for own in scenes
        ]
        self._sources = [
            aligned(own.group.source, grid, own.group.raster.name, Resampling.bilinear)
            for own in scenes
        ]
        self.days: dict[str, list[date]] = {}
        """The days on which each band is seen, by its name."""
        self.units: dict[str, str | None] = {}
        for scene in scenes:
            for name, day, units in zip(scene.names, scene.days, scene.group.units, strict=True):
                self._check(scene, name, day, units)
                self.days.setdefault(name, []).append(day or date.min)
                self.units[name] = self.units.get(name) or units
        self._depth = sum(len(own) + len(_suffixes(job)) for own in self.days.values())

    def _check(self, scene: Scene, name: str, day: date | None, units: str | None) -> None:
        file = scene.group.raster.name
        if day is None and self._job.method == "series":
            raise Refusal(
                f"{file} has no date, which a series needs; put one such as 2024-06-15 into its "
                "name. Add a layer that never changes afterwards, with Stack bands."
            )
        if not same_units(units, self.units.get(name)):
            raise Refusal(
                f"{name} is in {units} in {file}, and in {self.units[name]} in other scenes; "
                "convert it with Stack bands."
            )

    def windows(self) -> Iterator[Window]:
        """Yield windows in an order that finishes each stored chunk before it begins the next."""
        raster = self._scenes[0].group.raster
        height, width = (
            min(_MOST_BLOCK_SIDE, CHUNK * math.ceil(side / CHUNK))
            for side in stored_chunk_shape(raster.dataset)
        )
        if raster.is_striped:
            width = self._grid.width
        rows = 1 << max(1, _WINDOW_VALUES // (self._depth * width)).bit_length() - 1
        for scene in self._scenes:
            if rows < height or scene.group.source.grid.difference(self._grid):
                scene.group.raster.hold_rows(rows)
        for block in split(self._grid.window, width, height):
            yield from split(block, width, rows)

    def __call__(self, window: Window) -> tuple[Window, Floats]:
        shape = window.height, window.width
        stacks = {name: np.empty((len(own), *shape), np.float32) for name, own in self.days.items()}
        free = {name: iter(own) for name, own in stacks.items()}
        for scene, source, covered in zip(self._scenes, self._sources, self._covered, strict=True):
            values = source.read(window) if overlap(window, covered) else [np.nan] * source.count
            for name, band in zip(scene.names, values, strict=True):
                next(free[name])[:] = band
        return window, np.concatenate([self._combined(*pair) for pair in stacks.items()])

    def _combined(self, name: str, values: Floats) -> Floats:
        job = self._job
        if job.method == "series":
            return series(values, self.days[name], job.periods)
        return percentiles(values, job.percentiles if job.method == "percentiles" else [50])


def _log_days(days: dict[str, list[date]], job: Composite, feedback: Feedback) -> None:
    """Say which dates each band has. Bands with the same dates share a line."""
    names_by_days: dict[tuple[date, ...], list[str]] = {}
    for name, own in days.items():
        names_by_days.setdefault(tuple(own), []).append(name)
    for seen, names in names_by_days.items():
        span = "" if date.min in seen else f", from {min(seen)} to {max(seen)}"
        feedback.info(f"{listed(names)}: {counted(len(seen), 'scene')}{span}.")
        if job.method == "series":
            periods = {period_of(day, job.periods) for day in seen}
            if empty := [own[1:] for n, own in enumerate(_suffixes(job)) if n not in periods]:
                feedback.info(f"No scene lies in {listed(empty)}, so the nearest dates stand in.")


def run(job: Composite, feedback: Feedback) -> Results:
    allow_many_open_files()
    with ExitStack() as stack:
        settings = StackSettings(job.inputs, job.variables, job.bands, job.scl_classes)
        inputs = StackInputs(settings, stack)
        scenes = scenes_of(inputs.groups)
        grid = inputs.open(job.reference).grid if job.reference else _around_all(scenes)
        combiners = [_Combiner(own, grid, job) for own in connected(scenes)]
        units = {name: own for combiner in combiners for name, own in combiner.units.items()}
        suffixes = _suffixes(job)
        if len(units) * len(suffixes) > MAX_BANDS:
            raise Refusal(
                f"The composite would have {len(units) * len(suffixes)} bands; the limit is "
                f"{MAX_BANDS}. Take fewer PERIODS, or choose bands in VARIABLES or BANDS."
            )
        _log_days({n: d for own in combiners for n, d in own.days.items()}, job, feedback)
        outputs = stack.enter_context(Outputs(inputs.files, feedback))
        writer = RasterWriter(
            outputs.stage(job.output),
            grid,
            [name + suffix for name in units for suffix in suffixes],
            [own for own in units.values() for _ in suffixes],
            {NODATA_TAG: "[]"} if job.nodata else {},
            job.cog,
        )
        stack.enter_context(writer)
        first_band, done, empty = 0, 0, 0
        total = len(units) * len(suffixes) * grid.width * grid.height
        for combiner in combiners:
            with Pipeline() as pipeline:
                threads = threads_for(4 * _WINDOW_VALUES)
                for window, values in pipeline.map(combiner, combiner.windows(), threads):
                    writer.write(window, values, first_band)
                    done, empty = done + values.size, empty + int(np.isnan(values).sum())
                    feedback.progress(done / total)
            first_band += len(combiner.days) * len(suffixes)
        if empty == total:
            raise Refusal("No scene has a clear pixel on the grid; give more scenes.")
        if empty:
            feedback.info(f"No scene shows {empty / total:.1%} of the grid, which is nodata.")
    return {"OUTPUT": job.output}
