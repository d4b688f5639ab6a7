"""Write a float32 GeoTIFF from pieces of any shape, in any order."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.windows import Window

from ...support.arrays import Floats
from ...support.threads import cores
from .grid import Grid, overlap, split, within

CHUNK = 256
"""The side of the squares in which a file is stored and compressed. GDAL calls them blocks."""

COMPRESSION = {"compress": "deflate", "zlevel": 1, "predictor": 3}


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
    into whole chunks, so that each chunk is compressed and stored once.
    """

    _SPARSE = False
    """Whether chunks that are never written are left out of the file."""

    def __init__(
        self,
        path: Path,
        grid: Grid,
        names: Sequence[str | None],
        units: Sequence[str | None],
        tags: Mapping[str, str],
        cog: bool = False,
    ) -> None:
        self._path, self._grid, self._count = path, grid, len(names)
        self._geotiff_path = path.with_name(f"plain-{path.name}") if cog else path
        """Where the ordinary GeoTIFF is written. A Cloud Optimized one is copied from it later."""
        self._unfinished: dict[Window, tuple[Floats, int]] = {}
        """For each partly written chunk, its values and how many pixels are still to come."""
        self.dataset = rasterio.open(
            self._geotiff_path,
            "w",
            driver="GTiff",
            width=grid.width,
            height=grid.height,
            count=len(names),
            dtype="float32",
            nodata=np.nan,
            tiled=True,
            blockxsize=CHUNK,
            blockysize=CHUNK,
            interleave="band",
            bigtiff="if_safer",
            num_threads=cores(),
            sparse_ok=self._SPARSE,
            **COMPRESSION,
            **_georeferencing(grid),
        )
        self.dataset.descriptions = [name or "" for name in names]
        self.dataset.units = [unit or "" for unit in units]
        self.dataset.update_tags(**tags)

    def write(self, window: Window, values: Floats) -> None:
        """Write an array of (band, row, column)."""
        for piece in split(window, CHUNK, CHUNK):
            left, top = piece.col_off // CHUNK * CHUNK, piece.row_off // CHUNK * CHUNK
            chunk: Window = overlap(Window(left, top, CHUNK, CHUNK), self._grid.window)
            if chunk in self._unfinished:
                array, unwritten = self._unfinished.pop(chunk)
            else:
                array = np.full((self._count, chunk.height, chunk.width), np.nan, np.float32)
                unwritten = chunk.height * chunk.width
            array[within(piece, chunk)] = values[within(piece, window)]
            unwritten -= piece.height * piece.width
            if unwritten:
                self._unfinished[chunk] = array, unwritten
            else:
                self.dataset.write(array, window=chunk)

    def __enter__(self) -> Self:
        return self

    def _complete(self) -> None:
        """Write the chunks that were only partly filled."""
        for chunk, (array, _) in self._unfinished.items():
            self.dataset.write(array, window=chunk)

    def __exit__(self, failure: object, *details: object) -> None:
        with self.dataset:
            if failure:
                return
            self._complete()
        _check_complete(self._geotiff_path)
        if self._geotiff_path != self._path:
            try:
                rasterio.shutil.copy(
                    self._geotiff_path,
                    self._path,
                    driver="COG",
                    compress="deflate",
                    level=1,
                    predictor="yes",
                    overview_resampling="average",
                    bigtiff="if_safer",
                    num_threads=cores(),
                )
            except CPLE_BaseError as error:
                raise OSError(errno.EIO, str(error)) from error
            _check_complete(self._path)
            self._geotiff_path.unlink()


def _check_complete(path: Path) -> None:
    """Raise OSError unless every chunk is in the file.

    The check is needed because no error is raised if writing fails during the closing of a file.
    """
    size = os.path.getsize(path)
    with rasterio.open(path) as dataset:
        for band in dataset.indexes:
            for (row, column), _ in dataset.block_windows(band):
                start, length = (
                    int(dataset.get_tag_item(f"BLOCK_{key}_{column}_{row}", "TIFF", band) or 0)
                    for key in ("OFFSET", "SIZE")
                )
                if not length or start + length > size:
                    raise OSError(errno.EIO, "the written file is incomplete")
