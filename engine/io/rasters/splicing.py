"""Join GeoTIFFs that `RasterWriter` made of a raster's parts, without compressing them again.

GDAL cannot copy compressed chunks. So it writes the file with none, they are appended here, and
tifffile enters where they lie.
"""

from __future__ import annotations

import io
from functools import cached_property

import numpy as np
import tifffile
from numpy.typing import NDArray
from rasterio.windows import Window

from .writing import CHUNK, RasterWriter

_TABLES = ("TileOffsets", "TileByteCounts")


class SplicingWriter(RasterWriter):
    _SPARSE = True

    def _shape(self, window: Window) -> tuple[int, int, int]:
        return self._count, -(-window.height // CHUNK), -(-window.width // CHUNK)

    @cached_property
    def _tables(self) -> NDArray[np.int64]:
        """The chunks' offsets and sizes, each as (band, row, column)."""
        return np.zeros((2, *self._shape(self._grid.window)), np.int64)

    def splice(self, window: Window, part: bytes) -> None:
        """`part` is the file of a window that begins and ends on the edges of chunks."""
        self.dataset.close()
        with tifffile.TiffFile(io.BytesIO(part)) as file:
            tables = np.array([file.pages.first.tags[name].value for name in _TABLES], np.int64)
        start, stop = tables[0].min(), tables.sum(axis=0).max()
        with self._plain.open("ab") as whole:
            tables[0] += whole.tell() - start
            whole.write(memoryview(part)[start:stop])
        top, left, shape = window.row_off // CHUNK, window.col_off // CHUNK, self._shape(window)
        self._tables[..., top : top + shape[1], left : left + shape[2]] = tables.reshape(2, *shape)

    def _complete(self) -> None:
        self.dataset.close()
        with tifffile.TiffFile(self._plain, mode="r+") as file:
            for name, table in zip(_TABLES, self._tables, strict=True):
                file.pages.first.tags[name].overwrite(table.ravel().tolist())
