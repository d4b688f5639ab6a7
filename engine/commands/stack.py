"""The `stack` job: resample bands from several files to one grid, and write them as one raster."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from rasterio.enums import ColorInterp, Resampling
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.limits import MAX_BANDS
from ...jobs.stack import Stack
from ..io.outputs import Outputs
from ..io.rasters import sentinel2
from ..io.rasters.containers import variables_of
from ..io.rasters.grid import Grid, overlap, split
from ..io.rasters.reading import BandSource, Raster
from ..io.rasters.resampling import aligned
from ..io.rasters.writing import CHUNK, RasterWriter
from ..support.arrays import Floats, Mask
from ..support.feedback import Feedback
from ..support.names import distinct, safe_stem
from ..support.threads import Pipeline

_WINDOW_VALUES = 16 << 20
"""A window is made small enough to hold about this many values, counting all bands."""

_MOST_SQUARE_CHUNKS = 4
"""The side of a square window is at most this many chunks."""

_UNKNOWN_PIXEL_AREA = 1e30
"""The pixel area that is assumed for a raster without a CRS, so that it counts as the coarsest."""

_NO_SCALING = (1, 0)
"""The scale and the offset that leave values unchanged."""

_OpenRaster = Callable[[str], Raster]


class _Masked:
    """A source whose pixels are NaN wherever `is_bad` is true for the first band of `classes`."""

    def __init__(
        self, source: BandSource, classes: BandSource, is_bad: Callable[[Floats], Mask]
    ) -> None:
        self._source = source
        self._classes = classes
        self._is_bad = is_bad
        self.grid, self.count = source.grid, source.count

    def read(self, window: Window) -> Floats:
        values = self._source.read(window)
        np.copyto(values, np.nan, where=self._is_bad(self._classes.read(window)[0]))
        return values


@dataclass(frozen=True)
class _BandGroup:
    """The bands that one raster adds to the stack."""

    raster: Raster
    source: BandSource
    """What the values are read from: the raster itself, or the raster with its clouds masked."""
    names: Sequence[str]


def _product_groups(
    product: sentinel2.Product, job: Stack, open_raster: _OpenRaster
) -> Iterator[_BandGroup]:
    """Yield the bands of a Sentinel-2 product as reflectance, with SCL_CLASSES masked.

    Clouds are masked before resampling, so that they do not leak into the pixels beside them.
    """
    asked = [sentinel2.band_key(name) for name in job.variables or ()]
    bands = product.bands
    if len(bands) > 1 and set(asked) & set(sentinel2.BANDS):
        bands = [band for band in asked if band in sentinel2.BANDS]
    for band in (*bands, "SCL"):
        if band not in product.images:
            raise Refusal(
                f"{product.name} has no {band}; it has {', '.join(sorted(product.images))}."
            )
    classes = open_raster(product.images["SCL"])
    for band in bands:
        raster = open_raster(product.images[band])
        scale = 1 / product.quantification
        raster.declare(0, scale, product.offsets.get(band, 0) * scale)
        aligned_classes = aligned(classes, raster.grid, classes.name, method=Resampling.nearest)
        masked = _Masked(raster, aligned_classes, lambda scl: np.isin(scl, job.scl_classes))
        yield _BandGroup(raster, masked, [band])


def _band_name(source: str) -> str:
    """Return a name for a band, made from the name of its file.

    A model matches bands by name, so the name must be the same for every scene. If the file name
    has exactly one word such as B04 or VV, that is the name. Otherwise dates are removed from it.
    """
    is_gdal_name = re.match(r"\w\w+:", source)  # An example is NETCDF:file.nc:variable.
    stem = source.rpartition(":")[2].strip("/") if is_gdal_name else safe_stem(source)
    words = re.split(r"[\W_]+", stem)
    band_words = [word for word in words if re.fullmatch(r"(?i)B\d\d?A?|[VH][VH]", word)]
    if len(band_words) == 1:
        return band_words[0]
    undated = re.sub(r"\d{4}-\d\d-\d\d|\d{6,}(T\d+)?", "", stem)
    with_single_separators = re.sub(r"([_\- ])[_\- ]+", r"\1", undated)
    return with_single_separators.strip("_- ") or stem


def _file_groups(path: str, job: Stack, open_raster: _OpenRaster) -> Iterator[_BandGroup]:
    """Yield the bands of an ordinary raster, or of each of the VARIABLES in a file."""
    sources = variables_of(path, job.variables) if job.variables else [path]
    for source in sources:
        raster = open_raster(source)
        stem = raster.dataset.tags(1).get("NETCDF_VARNAME") or _band_name(source)
        fallbacks = [stem] if raster.count == 1 else [f"{stem}_{band}" for band in raster.bands]
        names = [name or fallback for name, fallback in zip(raster.names, fallbacks, strict=True)]
        yield _BandGroup(raster, raster, names)


def _on_grid(group: _BandGroup, grid: Grid, resampling: str) -> BandSource:
    """Return a group's bands resampled to the stack's grid."""
    raster = group.raster
    if bool(raster.grid.crs) != bool(grid.crs) and raster.grid.transform != grid.transform:
        raise Refusal(
            f"Only one of {raster.name} and the stack's grid has a CRS; assign the missing one."
        )
    covered = raster.grid.window_in(grid, raster.grid.window)
    if not raster.grid.transform.is_identity and not (covered and overlap(covered, grid.window)):
        raise Refusal(f"{raster.name} lies outside the stack's grid; check its CRS.")
    if resampling == "auto" and ColorInterp.palette in raster.dataset.colorinterp:
        resampling = "nearest"
    method = None if resampling == "auto" else Resampling[resampling]
    return aligned(group.source, grid, raster.name, Resampling.bilinear, method)


def _band_names(groups: Sequence[_BandGroup], job: Stack) -> list[str]:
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


def _coarseness(raster: Raster) -> float:
    """Return the logarithm of a pixel's area, rounded so that nearly equal pixels are tied."""
    return round(math.log(math.prod(raster.grid.pixel_size or [_UNKNOWN_PIXEL_AREA])), 2)


def _window_size(rasters: Sequence[Raster], band_count: int) -> tuple[int, int]:
    """Return the width and the height, in pixels, of the windows in which the stack is made.

    Square windows suit the 1024-pixel tiles of JPEG 2000. Wide ones suit files stored in strips.
    """
    chunks = max(1, _WINDOW_VALUES // (band_count * CHUNK * CHUNK))
    side = min(_MOST_SQUARE_CHUNKS, math.isqrt(chunks))
    if any(raster.is_striped for raster in rasters) or side == 1:
        return chunks * CHUNK, CHUNK
    return side * CHUNK, side * CHUNK


def run(job: Stack, feedback: Feedback) -> Results:
    with ExitStack() as stack:
        input_files: list[str] = []

        def open_raster(path: str) -> Raster:
            raster = stack.enter_context(Raster(path))
            input_files.extend(raster.files)
            return raster

        groups: list[_BandGroup] = []
        scalings: list[tuple[float, float]] = []  # This holds each band's scale and offset.
        for index, path in enumerate(job.inputs):
            if product := sentinel2.open_product(path):
                input_files.append(product.file)
                new_groups = list(_product_groups(product, job, open_raster))
            else:
                new_groups = list(_file_groups(path, job, open_raster))
            # SCALES and OFFSETS each hold one number for all inputs, or one for each input.
            scaling = job.scales[index % len(job.scales)], job.offsets[index % len(job.offsets)]
            groups += new_groups
            scalings += [scaling] * sum(len(group.names) for group in new_groups)
        names = _band_names(groups, job)

        rasters = [group.raster for group in groups]
        finest = min(rasters, key=_coarseness)
        reference = open_raster(job.reference) if job.reference else finest
        grid = reference.grid
        feedback.info(f"On the grid of {reference.name}: {', '.join(names)}.")
        sources = [_on_grid(group, grid, job.resampling) for group in groups]
        scales, offsets = np.array(scalings).T[..., None, None]
        clouds = None
        if job.cloud_mask:
            mask = open_raster(job.cloud_mask)
            clouds = _on_grid(_BandGroup(mask, mask, ()), grid, "nearest")

        def read(window: Window) -> tuple[Window, Floats]:
            values = np.concatenate([source.read(window) for source in sources])
            if set(scalings) != {_NO_SCALING}:
                values = values * scales + offsets
            if clouds:
                classes = clouds.read(window)[0]
                cloudy = (
                    np.isin(classes, job.cloud_values) if job.cloud_values else np.abs(classes) > 0
                )
                np.copyto(values, np.nan, where=cloudy)
            return window, values

        # A band that is scaled no longer has the units of its file.
        file_units = [units for raster in rasters for units in raster.units]
        stack_units = [
            units if scaling == _NO_SCALING else None
            for units, scaling in zip(file_units, scalings, strict=True)
        ]
        outputs = stack.enter_context(Outputs(input_files, feedback))
        writer = stack.enter_context(
            RasterWriter(outputs.stage(job.output), grid, names, stack_units, {}, job.cog)
        )
        width, height = _window_size(rasters, len(names))
        pipeline = stack.enter_context(Pipeline())
        pixels_done = 0
        for window, values in pipeline.map(read, split(grid.window, width, height)):
            writer.write(window, values)
            pixels_done += window.width * window.height
            feedback.progress(pixels_done / (grid.width * grid.height))
    return {"OUTPUT": job.output}
