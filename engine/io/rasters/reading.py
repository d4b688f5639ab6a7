"""A raster file, read as real values with NaN for everything that is missing."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import groupby
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ....jobs.limits import MAX_BANDS, MAX_PIXELS, MAX_SIDE
from ...support.arrays import Floats
from ...support.names import layer_name
from ..assumptions import current_assumptions
from ..fills import find_fills, is_code
from . import grib, netcdf
from .borders import ZeroBorder
from .containers import open_dataset
from .contents import is_transparency, may_be_an_image
from .datasets import Datasets
from .decoded import DecodedChunks
from .encoding import encodings, range_fits
from .environment import enlarge_gdal_cache
from .grid import Grid, overlap, sample_windows, within

_NODATA_MAGNITUDE = 3e38
"""A value this large counts as nodata, because programs round "the lowest float32" in many ways."""

_BYTE_CODES = {"uint8": 255.0, "int8": -128.0}
"""The usual fill values of rasters of bytes."""

_MOST_BORDER_BANDS = 12
"""A border of zeros is looked for in at most this many bands, which are spread evenly."""

_MOST_SAMPLED_BANDS = 256
"""The samples of at most this many bands stay in memory, which takes about 100 MB."""


class Content(Enum):
    """What a raster holds. That decides which of its values may be taken for missing ones."""

    MEASUREMENTS = auto()
    """Labels or a map, in which fill values are recognised, and 0 is always real."""
    PREDICTORS = auto()
    """An image or other predictors, which may also have a border of zeros."""
    CODES = auto()
    """A mask or a quality layer, in which only what the file states is missing."""


class BandSource(Protocol):
    """Anything that has bands on a grid and can be read by windows, such as a `Raster`."""

    @property
    def grid(self) -> Grid: ...

    @property
    def count(self) -> int: ...

    def read(self, window: Window) -> Floats:
        """Return the window as an array of (band, row, column). Pixels beyond the grid are NaN."""


class Raster:
    """An open raster. Any number of threads may `read` it at once."""

    def __init__(self, path: str, content: Content = Content.MEASUREMENTS) -> None:
        self.path = path
        self.name = layer_name(path)
        self.dataset = open_dataset(path)
        self._direct_files = self.dataset.files
        try:
            self.dataset, grid = netcdf.located(self.dataset, self.name)
            self.grid = grib.corrected(self.dataset, grid)
            self._check_supported()
            self._encodings = encodings(self.dataset, self.name)
        except Refusal:
            self.dataset.close()
            raise
        self._content = content
        self._assumptions = current_assumptions()
        self._user_nodata = () if content == Content.CODES else self._assumptions.nodata or ()
        self._dtypes = dict(enumerate(self.dataset.dtypes, 1))
        self._samples: dict[int, Floats] = {}
        self._range_fits: dict[int, bool] = {}
        self._sampling = threading.Lock()
        self._chunks = DecodedChunks(self.dataset, self.stored)
        self._datasets = Datasets(self.dataset, path, may_copy=not self._chunks.are_huge)
        if self._chunks.are_huge:
            enlarge_gdal_cache()
        self._alpha_bands = [
            band
            for band, role in enumerate(self.dataset.colorinterp, 1)
            if role == ColorInterp.alpha and is_transparency(self._sample(band))
        ]
        self.data_bands = [i for i in self.dataset.indexes if i not in self._alpha_bands]
        """The numbers of all bands that are not alpha bands."""
        self.select(self.data_bands or self.dataset.indexes)
        self._border = self._zero_border()

    def _guesses(self, band: int) -> bool:
        """Return whether values that nobody has declared may be taken for missing in this band."""
        is_declared = self._user_nodata or self._encodings[band].is_complete
        return self._content != Content.CODES and not is_declared

    def _zero_border(self) -> ZeroBorder | None:
        """Return the finder of a border of zeros, if this is an image that may have one."""
        has_outline = self._alpha_bands or self._has_shared_mask
        if self._content != Content.PREDICTORS or len(self.data_bands) < 2 or has_outline:
            return None
        if not (self._guesses(1) and may_be_an_image(self.dataset)):
            return None
        bands = self.data_bands[:: math.ceil(len(self.data_bands) / _MOST_BORDER_BANDS)]

        def read(window: Window) -> Floats:
            groups = groupby(bands, self._dtypes.get)
            return np.concatenate([self._chunks.read([*own], window, "f4") for _, own in groups])

        holds_counts = all(np.dtype(self._dtypes[band]).kind != "f" for band in bands)
        return ZeroBorder(read, self.grid, self.name, holds_counts)

    def _check_supported(self) -> None:
        """Refuse a raster that has no bands, is too large, or holds complex numbers."""
        dataset = self.dataset
        if not dataset.count:
            raise Refusal(
                f"{self.name} is a container of rasters, with no bands of its own; give one of "
                f"these: {', '.join(dataset.subdatasets)}."
            )
        if dataset.count > MAX_BANDS:
            raise Refusal(
                f"{self.name} has {dataset.count} bands; the limit is {MAX_BANDS}. "
                "Save the ones that you need as a new raster."
            )
        if max(dataset.shape) > MAX_SIDE or dataset.width * dataset.height > MAX_PIXELS:
            raise Refusal(
                f"{self.name} has {dataset.width:,} × {dataset.height:,} pixels; the limit is "
                f"{MAX_SIDE:,} a side and {MAX_PIXELS:,} in all. Split it into parts."
            )
        if any(dtype.startswith("complex") for dtype in dataset.dtypes):
            raise Refusal(f"{self.name} holds complex numbers; convert them to amplitude first.")

    def select(self, bands: Sequence[int]) -> None:
        """Choose the bands that `read` returns. They are numbered from 1.

        An alpha band that is chosen is read as data, and is not used as a mask.
        """
        if max(bands) > self.dataset.count:
            raise Refusal(
                f"{self.name} has {self.dataset.count} bands, so BANDS cannot name {max(bands)}."
            )
        self.bands = list(bands)
        self.count = len(bands)
        mask_flags = dict(enumerate(self.dataset.mask_flag_enums, 1))
        # This class applies nodata values and alpha bands itself. Other masks must be read from
        # GDAL: either one that all bands share, or one for each band.
        self._has_shared_mask = mask_flags[bands[0]] in (
            [MaskFlags.per_dataset],
            [MaskFlags.per_dataset, MaskFlags.nodata],
        )
        self._bands_with_masks = {band for band in bands if not mask_flags[band]}

    def declare(self, nodata: float, scaling: tuple[float, float] | None) -> None:
        """Give the selected bands the nodata value, the scale and the offset of their product.

        A band keeps a scaling that its file states. One with fractions has been scaled already.
        """
        for band in self.bands:
            encoding = self._encodings[band]
            if np.dtype(self._dtypes[band]).kind != "f" and not self._user_nodata:
                encoding = replace(encoding, nodata=(*encoding.nodata, nodata))
            if scaling and self.is_unscaled(band):
                encoding = replace(encoding, scale=scaling[0], offset=scaling[1])
            self._encodings[band] = encoding

    def is_unscaled(self, band: int) -> bool:
        """Return whether a band holds whole numbers, and states neither a scale nor an offset."""
        encoding = self._encodings[band]
        is_whole = np.dtype(self._dtypes[band]).kind != "f"
        return is_whole and (encoding.scale, encoding.offset) == (1, 0)

    @property
    def names(self) -> list[str | None]:
        descriptions = self.dataset.descriptions
        return [descriptions[band - 1] or None for band in self.bands]

    @property
    def units(self) -> list[str | None]:
        units = self.dataset.units
        return [units[band - 1] or None for band in self.bands]

    @property
    def is_striped(self) -> bool:
        """Whether reading any part of a row decodes the whole row."""
        return bool(self.dataset.block_shapes[0][1] >= self.grid.width)

    def hold_rows(self, window_height: int) -> int:
        """Keep enough decoded for windows of this height that are read row by row, and overlap.

        Return the width, in pixels, that can be read so without decoding a chunk twice.
        """
        return self._chunks.hold(self.count, window_height)

    @property
    def files(self) -> list[str]:
        """Every file that this raster is made of, through any depth of virtual rasters."""
        files = dict.fromkeys([self.path, *self._direct_files])
        unopened = [path for path in files if path != self.path]
        while unopened:
            path = unopened.pop()
            if path.lower().endswith(".vrt") and os.path.exists(path):
                with open_dataset(path) as nested:
                    unopened += [name for name in nested.files if name not in files]
                    files.update(dict.fromkeys(nested.files))
        return list(files)

    def read(self, window: Window, dtype: DTypeLike = np.float32) -> Floats:
        """Return the selected bands as an array of (band, row, column).

        Scales and offsets are applied. Missing pixels, and pixels beyond the grid, are NaN.
        """
        inside = overlap(window, self.grid.window)
        if inside == window:
            return self._read_inside(window, dtype)
        values = np.full((self.count, window.height, window.width), np.nan, dtype)
        if inside:
            values[within(inside, window)] = self._read_inside(inside, dtype)
        return values

    def _read_inside(self, window: Window, dtype: DTypeLike) -> Floats:
        """Read a window that lies inside the grid, and apply the masks that all bands share."""
        # rasterio can read only bands of one data type in one call.
        parts = [
            self._read_bands(list(bands), window, dtype)
            for _, bands in groupby(self.bands, self._dtypes.get)
        ]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if self._border:
            self._border.blank(values, window, self._encodings[self.bands[0]].offset)
        masks = [self.stored(band, window) for band in self._alpha_bands if band not in self.bands]
        if self._has_shared_mask:
            masks.append(self._read_or_refuse("read_masks", self.bands[0], window))
        for mask in masks:
            np.copyto(values, np.nan, where=mask == 0)
        return values

    def _read_bands(self, bands: list[int], window: Window, dtype: DTypeLike) -> Floats:
        """Read bands of one data type, and apply each band's missing values and scaling."""
        # Short integers are exact as floats, so they need no copy of their own.
        stored_dtype = self._dtypes[bands[0]]
        is_exact = np.dtype(stored_dtype).kind != "f" and np.dtype(stored_dtype).itemsize <= 2
        stored = self._chunks.read(bands, window, dtype if is_exact else stored_dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            values: Floats = stored.astype(dtype, copy=False)
            all_ends = np.c_[
                np.fmin.reduce(values, (1, 2)), np.fmax.reduce(values, (1, 2))
            ].tolist()
            for band, raw, value, ends in zip(bands, stored, values, all_ends, strict=True):
                encoding = self._encodings[band]
                missing = [
                    raw == nodata
                    for nodata in (*encoding.nodata, *self._user_nodata)
                    if not is_exact or ends[0] <= nodata <= ends[1]
                ]
                if valid_range := self._valid_range(band):
                    missing.append((raw < valid_range[0]) | (raw > valid_range[1]))
                if band in self._bands_with_masks:
                    missing.append(self._read_or_refuse("read_masks", band, window) == 0)
                for mask in missing:
                    np.copyto(value, np.nan, where=mask)
                self._blank_fills(band, value, None if missing else ends)
                if (encoding.scale, encoding.offset) != (1, 0):
                    scaled = raw * np.float64(encoding.scale) + encoding.offset
                    np.copyto(value, scaled, where=~np.isnan(value))
                for low, high in encoding.nodata_ranges.astype(dtype):
                    np.copyto(value, np.nan, where=(value >= low) & (value <= high))
        return values

    def _valid_range(self, band: int) -> tuple[float, float] | None:
        """Return the valid range that a band states, unless that does not fit its values."""
        stated = self._encodings[band].valid_range
        if stated and band not in self._range_fits:
            self._range_fits[band] = range_fits(stated, self._sample(band))
        return stated if stated and self._range_fits[band] else None

    def _blank_fills(self, band: int, values: Floats, ends: Any = None) -> None:
        """Set the fill values that nobody has declared to NaN, in a window of stored values.

        The window is judged together with a sample of the whole band. So one stray fill value is
        found, and a window of real values is not judged by its own narrow range. `ends` are the
        window's lowest and highest value, if they are known.
        """
        ends = ends or (np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None))
        if ends[0] <= -_NODATA_MAGNITUDE or ends[1] >= _NODATA_MAGNITUDE:
            np.copyto(values, np.nan, where=np.abs(values) >= _NODATA_MAGNITUDE)
            return self._blank_fills(band, values)
        # In an image of several bands, the limit of a byte is the brightest colour.
        byte_code = _BYTE_CODES.get(self._dtypes[band]) if self.dataset.count == 1 else None
        if not (self._guesses(band) and any(is_code(end, byte_code) for end in ends)):
            return None
        evidence = np.concatenate([values.ravel(), self._sample(band)], dtype=np.float32)
        for fill in find_fills(evidence, byte_code):
            is_fill = values.astype(np.float32, copy=False) == fill
            if is_fill.any():
                np.copyto(values, np.nan, where=is_fill)
                self._assumptions.say_fill(fill, self.name)
        return None

    def _sample(self, band: int) -> Floats:
        """Return stored values from all over a band, without those that it declares missing."""
        with self._sampling:
            return self._locked_sample(band)

    def _locked_sample(self, band: int) -> Floats:
        if band not in self._samples:
            squares = [self.stored(band, window).ravel() for window in sample_windows(self.grid)]
            values = np.concatenate(squares)
            is_known = np.abs(values.astype(float)) < _NODATA_MAGNITUDE
            for nodata in self._encodings[band].nodata:
                is_known &= values != nodata
            if len(self._samples) >= _MOST_SAMPLED_BANDS:
                self._samples.popitem()
            self._samples[band] = values[is_known].astype(np.float32)
        return self._samples[band]

    def stored(self, bands: int | list[int], window: Window) -> Any:
        """Return the values in a window as the file stores them."""
        return self._read_or_refuse("read", bands, window)

    def _read_or_refuse(self, method: str, bands: int | list[int], window: Window) -> Any:
        """Call one of the dataset's read methods, and turn its error into a Refusal."""
        try:
            with self._datasets.borrow() as dataset:
                return getattr(dataset, method)(bands, window=window)
        except RasterioError as error:
            raise Refusal(
                f"{self.path} cannot be read ({error.__cause__ or error}); it is damaged or "
                "incomplete, so copy or download it again."
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._chunks.close()
        self._datasets.close()
        self.dataset.close()
