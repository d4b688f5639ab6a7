"""The `stack` job."""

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
Open = Callable[[str], Raster]


class _Masked:
    """A source that is missing where `is_bad` holds for the first band of `classes`."""

    def __init__(
        self, source: BandSource, classes: BandSource, is_bad: Callable[[Floats], Mask]
    ) -> None:
        self._source, self._classes, self._is_bad = source, classes, is_bad
        self.grid, self.count = source.grid, source.count

    def read(self, window: Window) -> Floats:
        values = self._source.read(window)
        np.copyto(values, np.nan, where=self._is_bad(self._classes.read(window)[0]))
        return values


@dataclass(frozen=True)
class _Part:
    raster: Raster
    source: BandSource
    names: Sequence[str]


def _product_parts(product: sentinel2.Product, job: Stack, open_raster: Open) -> Iterator[_Part]:
    """Clouds go before resampling, so that they do not leak into the pixels beside them."""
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
        own = aligned(classes, raster.grid, classes.name, method=Resampling.nearest)
        yield _Part(raster, _Masked(raster, own, lambda scl: np.isin(scl, job.scl_classes)), [band])


def _band_name(source: str) -> str:
    """From a file's name, without what differs between scenes: a model matches bands by name."""
    stem = (
        source.rpartition(":")[2].strip("/") if re.match(r"\w\w+:", source) else safe_stem(source)
    )
    words = re.split(r"[\W_]+", stem)
    bands = [word for word in words if re.fullmatch(r"(?i)B\d\d?A?|[VH][VH]", word)]
    undated = re.sub(r"\d{4}-\d\d-\d\d|\d{6,}(T\d+)?", "", stem)
    return (
        bands[0]
        if len(bands) == 1
        else re.sub(r"([_\- ])[_\- ]+", r"\1", undated).strip("_- ") or stem
    )


def _parts(path: str, job: Stack, open_raster: Open) -> Iterator[_Part]:
    for source in variables_of(path, job.variables) if job.variables else [path]:
        raster = open_raster(source)
        stem = raster.dataset.tags(1).get("NETCDF_VARNAME") or _band_name(source)
        fallback = [stem] if raster.count == 1 else [f"{stem}_{band}" for band in raster.bands]
        yield _Part(raster, raster, [a or b for a, b in zip(raster.names, fallback, strict=True)])


def _on_grid(part: _Part, grid: Grid, resampling: str) -> BandSource:
    raster, own = part.raster, part.raster.grid
    if bool(own.crs) != bool(grid.crs) and own.transform != grid.transform:
        raise Refusal(
            f"Only one of {raster.name} and the stack's grid has a CRS; assign the missing one."
        )
    reach = own.window_in(grid, own.window)
    if not own.transform.is_identity and not (reach and overlap(reach, grid.window)):
        raise Refusal(f"{raster.name} lies outside the stack's grid; check its CRS.")
    if resampling == "auto" and ColorInterp.palette in raster.dataset.colorinterp:
        resampling = "nearest"
    method = None if resampling == "auto" else Resampling[resampling]
    return aligned(part.source, grid, raster.name, Resampling.bilinear, method)


def run(job: Stack, feedback: Feedback) -> Results:
    with ExitStack() as stack:
        reads: list[str] = []

        def open_raster(path: str) -> Raster:
            raster = stack.enter_context(Raster(path))
            reads.extend(raster.files)
            return raster

        parts: list[_Part] = []
        factors: list[tuple[float, float]] = []
        for index, path in enumerate(job.inputs):
            product = sentinel2.open_product(path)
            reads += [product.file] if product else []
            found = list(
                _product_parts(product, job, open_raster)
                if product
                else _parts(path, job, open_raster)
            )
            factor = job.scales[index % len(job.scales)], job.offsets[index % len(job.offsets)]
            parts += found
            factors += [factor] * sum(len(part.names) for part in found)
        names = distinct([name for part in parts for name in part.names])
        if len(names) > MAX_BANDS:
            raise Refusal(f"The stack would have {len(names)} bands; the limit is {MAX_BANDS}.")
        if job.band_names and len(job.band_names) != len(names):
            raise Refusal(
                f"BAND_NAMES has {len(job.band_names)} names for {len(names)} bands "
                f"({', '.join(names[:20])}); give one for each."
            )
        names = list(job.band_names or names)
        rasters = [part.raster for part in parts]
        finest = min(
            rasters, key=lambda r: round(math.log(math.prod(r.grid.pixel_size or [1e30])), 2)
        )
        reference = open_raster(job.reference) if job.reference else finest
        grid = reference.grid
        feedback.info(f"On the grid of {reference.name}: {', '.join(names)}.")
        sources = [_on_grid(part, grid, job.resampling) for part in parts]
        scales, offsets = np.array(factors).T[..., None, None]
        clouds = None
        if job.cloud_mask:
            mask = open_raster(job.cloud_mask)
            clouds = _on_grid(_Part(mask, mask, ()), grid, "nearest")

        def read(window: Window) -> tuple[Window, Floats]:
            values = np.concatenate([source.read(window) for source in sources])
            if set(factors) != {(1, 0)}:
                values = values * scales + offsets
            if clouds:
                classes = clouds.read(window)[0]
                cloudy = (
                    np.isin(classes, job.cloud_values) if job.cloud_values else np.abs(classes) > 0
                )
                np.copyto(values, np.nan, where=cloudy)
            return window, values

        own_units = [units for raster in rasters for units in raster.units]
        units = [
            u if factor == (1, 0) else None for u, factor in zip(own_units, factors, strict=True)
        ]
        outputs = stack.enter_context(Outputs(reads, feedback))
        writer = stack.enter_context(
            RasterWriter(outputs.stage(job.output), grid, names, units, {}, job.cog)
        )
        # Square windows suit the 1024-pixel tiles of JPEG 2000, and wide ones suit strips.
        chunks = max(1, _WINDOW_VALUES // (len(names) * CHUNK * CHUNK))
        down = 1 if any(r.is_striped for r in rasters) else min(4, math.isqrt(chunks))
        across = chunks if down == 1 else down
        done = 0
        for window, values in stack.enter_context(Pipeline()).map(
            read, split(grid.window, across * CHUNK, down * CHUNK)
        ):
            writer.write(window, values)
            done += window.width * window.height
            feedback.progress(done / (grid.width * grid.height))
    return {"OUTPUT": job.output}
