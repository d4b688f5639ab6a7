"""The `stack` job: resample bands from several files to one grid, and write them as one raster."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import combinations

import numpy as np
from rasterio.enums import Resampling
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.limits import MAX_BANDS
from ...jobs.stack import Stack
from ...jobs.tags import NODATA_TAG
from ..data.stack_inputs import NO_SCALING, BandGroup, StackInputs, StackSettings
from ..io.outputs import Outputs
from ..io.products.clouds import cloud_test
from ..io.rasters.chunks import CHUNK
from ..io.rasters.grid import Grid, overlap, split
from ..io.rasters.pixel_sizes import true_pixel_size
from ..io.rasters.reading import BandSource, Content
from ..io.rasters.resampling import aligned
from ..io.rasters.sources import Masked
from ..io.rasters.writing import RasterWriter
from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.names import distinct
from ..support.threads import Pipeline, threads_for
from .settings import settings_of

_WINDOW_VALUES = 16 << 20
"""A window is made small enough to hold about this many values, counting all bands."""

_MOST_SQUARE_CHUNKS = 4
"""The side of a square window is at most this many chunks."""

_UNKNOWN_PIXEL_SIDE = 1e30
"""The pixel area that is assumed for a raster without a CRS, so that it counts as the coarsest."""


def _covered(source: Grid, name: str, grid: Grid) -> Window:
    """Return the part of the stack's grid that a raster covers. Messages call the raster `name`."""
    if bool(source.crs) != bool(grid.crs) and source.transform != grid.transform:
        raise Refusal(f"Only one of {name} and the stack's grid has a CRS; assign the missing one.")
    if source.transform.is_identity:
        return grid.window
    # A map of the world may not fit into the grid's CRS, so the grid is also looked for in the map.
    extent, needed = source.window_in(grid, source.window), grid.window_in(source, grid.window)
    is_inside = needed and overlap(needed, source.window) == needed
    if is_inside or (source.circles_the_earth and needed and overlap(needed, source.window)):
        return grid.window
    if not (covered := extent and overlap(extent, grid.window)):
        raise Refusal(f"{name} lies outside the stack's grid; check its CRS.")
    return covered


class _Bands:
    """All the groups' bands on the stack's grid, with SCALES and OFFSETS applied."""

    def __init__(self, groups: Sequence[BandGroup], grid: Grid, resampling: str) -> None:
        self.grid = grid
        self.count = sum(group.source.count for group in groups)
        names = {_covered(g.source.grid, g.raster.name, grid): g.raster.name for g in groups}
        for first, second in combinations(names, 2):
            if not overlap(first, second):
                raise Refusal(
                    f"{names[first]} and {names[second]} lie side by side, so no pixel would have all "
                    "bands. If they are tiles of one raster, merge them first."
                )
        self._sources = []
        for group in groups:
            method = Resampling.nearest if group.holds_classes else None
            if resampling != "auto":
                method = Resampling[resampling]
            source = aligned(group.source, grid, group.raster.name, Resampling.bilinear, method)
            self._sources.append((source, group.scaling))

    def read(self, window: Window) -> Floats:
        parts = []
        for source, (scale, offset) in self._sources:
            values = source.read(window)
            if (scale, offset) != NO_SCALING:
                values = values * np.float64(scale) + offset
            parts.append(values)
        return np.concatenate(parts, dtype=np.float32)


def _without_clouds(bands: BandSource, job: Stack, inputs: StackInputs) -> tuple[str, Masked]:
    """Return the name of CLOUD_MASK, and the bands without what it shows as cloud."""
    mask = inputs.open(job.cloud_mask or "", Content.CODES)
    _covered(mask.grid, mask.name, bands.grid)
    on_grid = aligned(mask, bands.grid, mask.name, method=Resampling.nearest)
    is_cloud = cloud_test(mask, job.scl_classes, job.cloud_values)
    return mask.name, Masked(bands, lambda window: is_cloud(on_grid.read(window)[0]))


def _report_mask(name: str, masked: Masked, feedback: Feedback) -> None:
    """Log the share of the pixels that a mask has dropped. Refuse a mask that leaves nothing."""
    if not masked.pixels:
        return
    if masked.masked_pixels == masked.pixels:
        raise Refusal(
            f"{name} masks every pixel, so the stack would be empty. Take a clearer scene, or say "
            "in CLOUD_VALUES or SCL_CLASSES which values mean cloud."
        )
    feedback.info(f"{name} masks {masked.masked_pixels / masked.pixels:.1%} of the pixels.")


def _band_names(groups: Sequence[BandGroup], job: Stack) -> list[str]:
    """Return the names of the stack's bands: BAND_NAMES, or else their own, made distinct."""
    names = distinct([name for group in groups for name in group.names])
    if len(names) > MAX_BANDS:
        raise Refusal(f"The stack would have {len(names)} bands; the limit is {MAX_BANDS}.")
    if job.band_names and len(job.band_names) != len(names):
        raise Refusal(
            f"BAND_NAMES has {len(job.band_names)} names for {len(names)} bands "
            f"({', '.join(names[:20])}); give one for each."
        )
    return list(job.band_names or names)


def _coarseness(group: BandGroup) -> float:
    """Return the logarithm of a pixel's longer side, rounded so that nearly equal pixels are tied."""
    sides = true_pixel_size(group.source.grid)
    return round(math.log(max(sides or [_UNKNOWN_PIXEL_SIDE])), 2)


def _window_size(groups: Sequence[BandGroup], band_count: int) -> tuple[int, int]:
    """Return the width and the height, in pixels, of the windows in which the stack is made.

    Square windows suit the 1024-pixel tiles of JPEG 2000. Wide ones suit files stored in strips.
    """
    chunks = max(1, _WINDOW_VALUES // (band_count * CHUNK * CHUNK))
    side = min(_MOST_SQUARE_CHUNKS, math.isqrt(chunks))
    if any(group.raster.is_striped for group in groups) or side == 1:
        return chunks * CHUNK, CHUNK
    return side * CHUNK, side * CHUNK


def run(job: Stack, feedback: Feedback) -> Results:
    with ExitStack() as stack:
        inputs = StackInputs(settings_of(job, StackSettings), stack)
        groups = inputs.groups
        names = _band_names(groups, job)
        finest = min(groups, key=_coarseness)
        grid, grid_name = finest.source.grid, finest.raster.name
        if job.reference:
            reference = inputs.open(job.reference)
            grid, grid_name = reference.grid, reference.name
        feedback.info(f"On the grid of {grid_name}: {', '.join(names)}.")
        bands: BandSource = _Bands(groups, grid, job.resampling)
        masks = [(f"The cloud mask of {name}", m) for name, m in inputs.masked_products.items()]
        if job.cloud_mask:
            mask_name, bands = _without_clouds(bands, job, inputs)
            masks.append((mask_name, bands))

        # A band that is scaled no longer has the units of its file.
        units = [
            units if group.scaling == NO_SCALING else None
            for group in groups
            for units in group.units
        ]
        # Where the user has said what is missing, later jobs must not guess either.
        tags = {NODATA_TAG: "[]"} if job.nodata else {}
        outputs = stack.enter_context(Outputs(inputs.files, feedback))
        writer = stack.enter_context(
            RasterWriter(outputs.stage(job.output), grid, names, units, tags, job.cog)
        )
        width, height = _window_size(groups, len(names))
        windows = split(grid.window, width, height)
        for group in groups:
            enlargement = group.raster.grid.height / grid.height
            group.raster.hold_rows(math.ceil(height * min(enlargement, 1)))
        threads = threads_for(10 * len(names) * width * height)
        pixels_done = 0
        with Pipeline() as pipeline:
            for window, values in pipeline.map(
                lambda window: (window, bands.read(window)), windows, threads
            ):
                writer.write(window, values)
                pixels_done += window.width * window.height
                feedback.progress(pixels_done / (grid.width * grid.height))
        for name, masked in masks:
            _report_mask(name, masked, feedback)
    return {"OUTPUT": job.output}
