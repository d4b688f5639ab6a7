"""Join GeoTIFFs that `RasterWriter` made of a raster's parts, without compressing them again.

GDAL cannot copy compressed chunks. So GDAL writes a file without any chunks, this module appends
the parts' chunks to it, and tifffile records their positions in the file's header.
"""

from __future__ import annotations

import io
import math
from functools import cached_property

import numpy as np
import tifffile
from numpy.typing import NDArray
from rasterio.windows import Window

from .chunks import CHUNK
from .writing import RasterWriter

_TABLE_TAGS = ("TileOffsets", "TileByteCounts")
"""The TIFF tags that list the offset and the size of each chunk."""


class SplicingWriter(RasterWriter):
    """A writer that takes finished GeoTIFFs of the raster's parts, instead of arrays."""

    _SPARSE = True

    def _chunk_counts(self, window: Window) -> tuple[int, int, int]:
        """Return the number of bands, and how many rows and columns of chunks cover the window."""
        return self._count, math.ceil(window.height / CHUNK), math.ceil(window.width / CHUNK)

    @cached_property
    def _chunk_tables(self) -> NDArray[np.int64]:
        """The offsets and the sizes of all chunks, as two arrays of (band, row, column)."""
        return np.zeros((2, *self._chunk_counts(self._grid.window)), np.int64)

    def splice(self, window: Window, part: bytes) -> None:
        """Append the chunks of `part`, which is the content of a GeoTIFF of the window.

        The window must begin and end on the edges of chunks.
        """
        self.dataset.close()
        with tifffile.TiffFile(io.BytesIO(part)) as file:
            tables = np.array([file.pages.first.tags[name].value for name in _TABLE_TAGS], np.int64)
        offsets, sizes = tables
        start, stop = offsets.min(), (offsets + sizes).max()
        with self._geotiff_path.open("ab") as whole:
            tables[0] += whole.tell() - start  # The offsets now refer to the whole file.
            whole.write(memoryview(part)[start:stop])
        top, left = window.row_off // CHUNK, window.col_off // CHUNK
        bands, rows, columns = self._chunk_counts(window)
        tables = tables.reshape(2, bands, rows, columns)
        self._chunk_tables[..., top : top + rows, left : left + columns] = tables

    def _complete(self) -> None:
        """Write the offsets and the sizes of all chunks into the file's header."""
        self.dataset.close()
        with tifffile.TiffFile(self._geotiff_path, mode="r+") as file:
            for name, table in zip(_TABLE_TAGS, self._chunk_tables, strict=True):
                file.pages.first.tags[name].overwrite(table.ravel().tolist())
