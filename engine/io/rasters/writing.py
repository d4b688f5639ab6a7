"""Write a GeoTIFF from pieces of any shape, in any order."""

from __future__ import annotations

import errno
import os
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.errors import OverviewCreationError
from rasterio.windows import Window

from ...support.arrays import Floats
from ...support.threads import cores
from .chunks import CHUNK, ChunkGatherer
from .grid import Grid
from .tiffs import ChunkFile, compressed, compression

COMPRESSION = compression(np.float32)

_WAITING_CHUNKS_PER_CORE = 3

_COG_CHUNKS = (512, 256, 128, 64)
"""The sides that the chunks of a Cloud Optimized GeoTIFF may have. The first is the usual one."""

_COG_CHUNK_VALUES = 8 << 20
"""Such a chunk holds all the bands. It is made smaller if it would hold more values than this."""


def _georeferencing(grid: Grid) -> dict[str, Any]:
    """Return the arguments of `rasterio.open` that give a new file the grid's georeferencing."""
    if not grid.transform.is_identity:
        return {"transform": grid.transform, "crs": grid.crs, "rpcs": grid.rpcs}
    if grid.gcps:
        return {"gcps": grid.gcps, "crs": grid.gcp_crs or CRS(), "rpcs": grid.rpcs}
    return {"crs": grid.crs, "rpcs": grid.rpcs}


class RasterWriter:
    """A context manager that writes one GeoTIFF, or a Cloud Optimized GeoTIFF if `cog` is set.

    Pixels that are never written are nodata. No pixel may be written twice. Pieces are gathered
    into whole chunks, which are compressed on all cores.
    """

    _dtype = "float32"
    _nodata: float = np.nan
    _overview_resampling = Resampling.average

    def __init__(
        self,
        path: Path,
        grid: Grid,
        names: Sequence[str | None],
        units: Sequence[str | None],
        tags: Mapping[str, str],
        cog: bool = False,
        band_tags: Sequence[Mapping[str, str]] = (),
    ) -> None:
        self._path, self._grid, self._count = path, grid, len(names)
        self._geotiff_path = path.with_name(f"plain-{path.name}") if cog else path
        """Where the ordinary GeoTIFF is written. A Cloud Optimized one is copied from it later."""
        self._gatherers: dict[range, ChunkGatherer] = {}
        """The unfinished chunks of each group of bands that is written together."""
        with rasterio.open(
            self._geotiff_path,
            "w",
            driver="GTiff",
            width=grid.width,
            height=grid.height,
            count=len(names),
            dtype=self._dtype,
            nodata=self._nodata,
            tiled=True,
            blockxsize=CHUNK,
            blockysize=CHUNK,
            interleave="band",
            bigtiff="if_safer",
            endianness="little",
            sparse_ok=True,
            **compression(self._dtype),
            **_georeferencing(grid),
        ) as dataset:
            dataset.descriptions = [name or "" for name in names]
            dataset.units = [unit or "" for unit in units]
            dataset.update_tags(**tags)
            for band, own in enumerate(band_tags, 1):
                dataset.update_tags(band, **own)
            self._describe(dataset)
        self._file = ChunkFile(self._geotiff_path, self._count, grid.window)
        self._threads = cores()
        self._pool = ThreadPoolExecutor(self._threads)
        self._compressing: deque[tuple[int, Window, Future[bytes]]] = deque()

    def _describe(self, dataset: Any) -> None:
        """Add whatever else the header of the new file holds."""

    def _compressed(self, values: Floats) -> bytes:
        return compressed(values.astype(np.float32, copy=False))

    def write(self, window: Window, values: Floats, first_band: int = 0) -> None:
        """Write an array of (band, row, column), from `first_band` on, which is counted from 0.

        A band must always be written together with the same other bands. The caller must not
        change the array afterwards.
        """
        bands = range(first_band, first_band + len(values))
        gatherer = self._gatherers.setdefault(bands, ChunkGatherer(self._grid.window))
        for chunk, array in gatherer.add(window, values):
            self._compress(bands, chunk, array)

    def splice(self, window: Window, part: bytes) -> None:
        """Take over the chunks of `part`, which is the content of a file that this class wrote.

        It covers the window, which must begin and end on the edges of chunks.
        """
        self._file.add_part(window, part)

    def _compress(self, bands: range, chunk: Window, array: Floats) -> None:
        for band, values in zip(bands, array, strict=True):
            self._compressing.append((band, chunk, self._pool.submit(self._compressed, values)))
            self._store(leaving=_WAITING_CHUNKS_PER_CORE * self._threads)

    def _store(self, leaving: int) -> None:
        """Store the compressed chunks in the order in which they came, except the latest."""
        while len(self._compressing) > leaving:
            band, chunk, content = self._compressing.popleft()
            self._file.add(band, chunk, content.result())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        with self._pool, closing(self._file):
            if failure:
                return
            for bands, gatherer in self._gatherers.items():
                for chunk, array in gatherer.rest():
                    self._compress(bands, chunk, array)
            self._store(leaving=0)
            self._file.complete(self._compressed(np.full((CHUNK, CHUNK), np.nan, np.float32)))
        if self._geotiff_path != self._path:
            try:
                _copy_as_cog(self._geotiff_path, self._path, self._count, self._overview_resampling)
            except (CPLE_BaseError, OverviewCreationError) as error:
                raise OSError(errno.EIO, str(error)) from error
            _check_complete(self._path)
            self._geotiff_path.unlink()


def add_overviews(path: Path, resampling: Resampling) -> None:
    """Add the overviews that a Cloud Optimized GeoTIFF has. They are made one band at a time."""
    with rasterio.open(path, "r+", num_threads=cores()) as dataset:
        if levels := ((max(dataset.shape) - 1) // _COG_CHUNKS[0]).bit_length():
            dataset.build_overviews([2 << level for level in range(levels)], resampling)
    for level in range(levels):
        _check_complete(path, overview_level=level)


def _copy_as_cog(source: Path, target: Path, bands: int, resampling: Resampling) -> None:
    """Copy a GeoTIFF into a Cloud Optimized one. It may get overviews on the way."""
    fitting = (side for side in _COG_CHUNKS if bands * side**2 <= _COG_CHUNK_VALUES)
    side = next(fitting, _COG_CHUNKS[-1])
    has_many_bands = side < _COG_CHUNKS[0]
    if has_many_bands:  # GDAL would make the overviews of all bands at once.
        add_overviews(source, resampling)
    rasterio.shutil.copy(
        source,
        target,
        driver="COG",
        blocksize=side,
        compress="deflate",
        level=1,
        predictor="yes",
        overviews="force_use_existing" if has_many_bands else "auto",
        overview_resampling=resampling.name,
        bigtiff="if_safer",
        # Each thread holds a chunk.
        num_threads=max(1, min(cores(), 8 * _COG_CHUNK_VALUES // (bands * side**2))),
    )


def _check_complete(path: Path, **options: int) -> None:
    """Raise OSError unless every chunk is in the file. `options` are those of `rasterio.open`.

    The check is needed because no error is raised if writing fails during the closing of a file.
    """
    size = os.path.getsize(path)
    with rasterio.open(path, **options) as dataset:
        for band in dataset.indexes:
            for (row, column), _ in dataset.block_windows(band):
                start, length = (
                    int(dataset.get_tag_item(f"BLOCK_{key}_{column}_{row}", "TIFF", band) or 0)
                    for key in ("OFFSET", "SIZE")
                )
                if not length or start + length > size:
                    raise OSError(errno.EIO, "the written file is incomplete")
