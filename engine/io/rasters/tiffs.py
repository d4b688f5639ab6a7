"""Fill a tiled GeoTIFF with chunks that are compressed here, and not by GDAL.

GDAL writes the file without any chunks. The chunks are appended to it, and tifffile records their
positions in its header. ISA-L's deflate is three times as fast as GDAL's, at the same size, and
the parts that a cluster has compressed can be joined as they are.
"""

from __future__ import annotations

import errno
import io
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from isal import isal_zlib
from numpy.typing import DTypeLike, NDArray
from rasterio.windows import Window

from .chunks import CHUNK

_TABLE_TAGS = ("TileOffsets", "TileByteCounts")
"""The TIFF tags that list the offset and the size of each chunk."""


def compression(dtype: DTypeLike) -> dict[str, Any]:
    """Return the creation options with which GDAL describes chunks from `compressed`."""
    return {
        "compress": "deflate",
        "zlevel": 1,
        "predictor": 3 if np.dtype(dtype).kind == "f" else 1,
    }


def compressed(values: NDArray[Any]) -> bytes:
    """Return one band of a chunk as it is stored. A chunk on the raster's edge is padded."""
    if values.shape != (CHUNK, CHUNK):
        values = np.pad(values, [(0, CHUNK - side) for side in values.shape])
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    if values.dtype.kind == "f":
        # In TIFF's floating-point predictor, a row holds the highest bytes of all its values, then
        # the next highest, and so on. Each byte is stored as the difference from the one before.
        by_value = values.view(np.uint8).reshape(CHUNK, CHUNK, -1)
        rows = by_value[..., ::-1].swapaxes(1, 2).reshape(CHUNK, -1)
        values = np.empty_like(rows)
        values[:, 0] = rows[:, 0]
        np.subtract(rows[:, 1:], rows[:, :-1], out=values[:, 1:])
    return isal_zlib.compress(values.data, 1)


def _chunk_slices(window: Window) -> tuple[slice, ...]:
    """Return the rows and the columns of the chunks that cover a window."""
    return tuple(
        slice(start // CHUNK, math.ceil(stop / CHUNK)) for start, stop in window.toranges()
    )


class ChunkFile:
    """A GeoTIFF without chunks, with its bands stored apart, to which chunks are being added."""

    def __init__(self, path: Path, bands: int, whole: Window) -> None:
        # GDAL raises no error if the disk is full when it closes the file.
        try:
            with tifffile.TiffFile(path) as file:
                file.pages.first.tags[_TABLE_TAGS[0]]
        except (tifffile.TiffFileError, LookupError, struct.error) as error:
            raise OSError(errno.EIO, "the written file is incomplete") from error
        self._path = path
        self._file = path.open("ab")
        rows, columns = _chunk_slices(whole)
        self._tables = np.zeros((2, bands, rows.stop, columns.stop), np.int64)
        """The offsets and the sizes of all chunks, as two arrays of (band, row, column)."""

    def add(self, band: int, chunk: Window, content: bytes) -> None:
        """Append one band of a chunk. Bands are counted from 0."""
        place = band, chunk.row_off // CHUNK, chunk.col_off // CHUNK
        self._tables[:, *place] = self._file.tell(), len(content)
        self._file.write(content)

    def add_part(self, window: Window, part: bytes) -> None:
        """Append the chunks of `part`, which is the content of such a GeoTIFF of the window."""
        with tifffile.TiffFile(io.BytesIO(part)) as file:
            tables = np.array([file.pages.first.tags[name].value for name in _TABLE_TAGS], np.int64)
        offsets, sizes = tables
        start, stop = offsets.min(), (offsets + sizes).max()
        tables[0] += self._file.tell() - start  # The offsets now refer to the whole file.
        self._file.write(memoryview(part)[start:stop])
        own = self._tables[:, :, *_chunk_slices(window)]
        own[:] = tables.reshape(own.shape)

    def complete(self, blank: bytes) -> None:
        """Give every missing chunk the content `blank`, and list all chunks in the file's header."""
        for band, row, column in np.argwhere(self._tables[1] == 0).tolist():
            self.add(band, Window(column * CHUNK, row * CHUNK, CHUNK, CHUNK), blank)
        self.close()
        with tifffile.TiffFile(self._path, mode="r+") as file:
            for name, table in zip(_TABLE_TAGS, self._tables, strict=True):
                file.pages.first.tags[name].overwrite(table.ravel().tolist())

    def close(self) -> None:
        self._file.close()
