"""The `stack` job: resample bands from several files to one grid, and write them as one raster."""

from __future__ import annotations

import json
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
from ...jobs.tags import CATEGORICAL_TAG, NODATA_TAG
from ..data.polygon_bands import PolygonBand
from ..data.stack_inputs import (
    NO_SCALING,
    BandGroup,
    StackInputs,
    StackSettings,
    covered_window,
    finest,
)
from ..io.outputs import Outputs
from ..io.products.clouds import cloud_test
from ..io.rasters.chunks import CHUNK
from ..io.rasters.grid import Grid, overlap, split
from ..io.rasters.reading import BandSource, Content
from ..io.rasters.resampling import aligned
from ..io.rasters.sources import Joined, Masked
from ..io.rasters.writing import RasterWriter
from ..io.vectors import read_features
from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.names import distinct, listed
from ..support.threads import Pipeline, threads_for
from .settings import settings_of

_WINDOW_VALUES = 16 << 20
"""A window is made small enough to hold about this many values, counting all bands."""

_MOST_SQUARE_CHUNKS = 4
"""The side of a square window is at most this many chunks."""


class _Bands:
    """All the groups' bands on the stack's grid, with SCALES and OFFSETS applied to quantities."""

    def __init__(self, groups: Sequence[BandGroup], grid: Grid, resampling: str) -> None:
        self.grid = grid
        self.count = sum(group.source.count for group in groups)
        names = {covered_window(g.source.grid, g.raster.name, grid): g.raster.name for g in groups}
        for first, second in combinations(names, 2):
            if not overlap(first, second):
                raise Refusal(
                    f"{names[first]} and {names[second]} lie side by side, so no pixel would have all "
                    "bands. If they are tiles of one raster, merge them first."
                )
        self._sources = []
        for group in groups:
            method = None if resampling == "auto" else Resampling[resampling]
            name, coded = group.raster.name, list(group.coded)
            source = aligned(group.source, grid, name, Resampling.bilinear, method, coded)
            scales, offsets = np.tile(np.reshape(group.scaling, (2, 1, 1, 1)), (source.count, 1, 1))
            scales[coded], offsets[coded] = NO_SCALING
            self._sources.append((source, group.scaling != NO_SCALING, scales, offsets))

    def read(self, window: Window) -> Floats:
        parts = []
        for source, is_scaled, scales, offsets in self._sources:
            values = source.read(window)
            parts.append(values * scales.astype(float) + offsets if is_scaled else values)
        return np.concatenate(parts, dtype=np.float32)


def _without_clouds(bands: BandSource, job: Stack, inputs: StackInputs) -> tuple[str, Masked]:
    """Return the name of CLOUD_MASK, and the bands without what it shows as cloud."""
    mask = inputs.open(job.cloud_mask or "", Content.CODES)
    covered_window(mask.grid, mask.name, bands.grid)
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


def _band_names(own: Sequence[str], job: Stack) -> list[str]:
    """Return the names of the stack's bands: BAND_NAMES, or else their own, made distinct."""
    names = distinct(own)
    if len(names) > MAX_BANDS:
        raise Refusal(f"The stack would have {len(names)} bands; the limit is {MAX_BANDS}.")
    if job.band_names and len(job.band_names) != len(names):
        raise Refusal(
            f"BAND_NAMES has {len(job.band_names)} names for {len(names)} bands "
            f"({', '.join(names[:20])}); give one for each."
        )
    return list(job.band_names or names)


def _category_tags(
    groups: Sequence[BandGroup], fields: Sequence[PolygonBand]
) -> list[dict[str, str]]:
    """Return each band's tags. They mark categories, with the names of the codes if they have any."""
    marks = [own in group.coded and "yes" for group in groups for own in range(len(group.names))]
    marks += [own.is_coded and (json.dumps(own.names) if own.names else "yes") for own in fields]
    return [{CATEGORICAL_TAG: mark} if mark else {} for mark in marks]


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
        grid, grid_name = finest(groups).source.grid, finest(groups).raster.name
        if job.reference:
            reference = inputs.open(job.reference)
            grid, grid_name = reference.grid, reference.name
        fields = []
        if job.polygons:
            features = read_features(job.polygons)
            inputs.files.append(features.source)
            fields = [PolygonBand(features, field, grid) for field in job.fields or ()]
        own_names = [name for group in groups for name in group.names]
        names = _band_names([*own_names, *(field.name for field in fields)], job)
        band_tags = _category_tags(groups, fields)
        if coded := [name for name, own in zip(names, band_tags, strict=True) if own]:
            feedback.info(f"These bands hold categories: {listed(coded)}.")
        feedback.info(f"On the grid of {grid_name}: {', '.join(names)}.")
        bands: BandSource = _Bands(groups, grid, job.resampling)
        if fields:
            bands = Joined([bands, *fields])
        masks = [(f"The cloud mask of {name}", m) for name, m in inputs.masked_products.items()]
        if job.cloud_mask:
            mask_name, bands = _without_clouds(bands, job, inputs)
            masks.append((mask_name, bands))

        # A band that is scaled no longer has the units of its file.
        units = [
            units if group.scaling == NO_SCALING else None
            for group in groups
            for units in group.units
        ] + [None] * len(fields)
        # Where the user has said what is missing, later jobs must not guess either.
        tags = {NODATA_TAG: "[]"} if job.nodata else {}
        outputs = stack.enter_context(Outputs(inputs.files, feedback))
        writer = stack.enter_context(
            RasterWriter(outputs.stage(job.output), grid, names, units, tags, job.cog, band_tags)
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
