"""A raster file, read as real values with NaN for everything that is missing."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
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
from ....jobs.tags import NODATA_TAG
from ...support.arrays import Floats
from ...support.names import layer_name
from .containers import has_channels_last, open_dataset, turned
from .environment import hold_chunks
from .grid import Grid, overlap, within

_NODATA_MAGNITUDE = 3e38
"""A value this large counts as nodata, because programs round "the lowest float32" in many ways."""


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
    """An open raster. Only one thread at a time may read it."""

    def __init__(self, path: str, content: Content = Content.MEASUREMENTS) -> None:
        self.path = path
        self.name = layer_name(path)
        self.dataset = open_dataset(path)
        self._direct_files = self.dataset.files
        if has_channels_last(self.dataset):
            with self.dataset:
                self.dataset = turned(self.dataset)
        try:
            self._check_supported()
        except Refusal:
            self.dataset.close()
            raise
        self.grid = Grid.of(self.dataset)
        self.cached_columns = hold_chunks(self.dataset)
        """The width, in pixels, that can be read without decoding a chunk of the file twice."""
        roles = self.dataset.colorinterp
        self._alpha_bands = [i for i, role in enumerate(roles, 1) if role == ColorInterp.alpha]
        self.data_bands = [i for i in self.dataset.indexes if i not in self._alpha_bands]
        """The numbers of all bands that are not alpha bands."""
        self.select(self.data_bands or self.dataset.indexes)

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
        dataset = self.dataset
        self._dtypes = dict(enumerate(dataset.dtypes, 1))
        self._nodata = dict(enumerate(dataset.nodatavals, 1))
        self._scales = dict(enumerate(dataset.scales, 1))
        self._offsets = dict(enumerate(dataset.offsets, 1))
        mask_flags = dict(enumerate(dataset.mask_flag_enums, 1))
        # This class applies nodata values and alpha bands itself. Other masks must be read from
        # GDAL: either one that all bands share, or one for each band.
        self._has_shared_mask = mask_flags[bands[0]] in (
            [MaskFlags.per_dataset],
            [MaskFlags.per_dataset, MaskFlags.nodata],
        )
        self._bands_with_masks = {band for band in bands if not mask_flags[band]}
        self._nodata_ranges = {band: self._read_nodata_ranges(band) for band in bands}

    def _read_nodata_ranges(self, band: int) -> Floats:
        """Return the ranges that the user set as nodata in QGIS, as rows of (lowest, highest)."""
        try:
            ranges = np.reshape(json.loads(self.dataset.tags(band).get(NODATA_TAG, "[]")), (-1, 2))
            return np.where(np.isnan(ranges), (-np.inf, np.inf), ranges)
        except (ValueError, TypeError) as error:
            raise Refusal(f"The tag {NODATA_TAG} in {self.name} is damaged; remove it.") from error

    def declare(self, nodata: float, scale: float, offset: float) -> None:
        """Set the selected bands' nodata value, scale and offset, for a file that lacks them."""
        for band in self.bands:
            self._nodata[band], self._scales[band], self._offsets[band] = nodata, scale, offset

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

    def fingerprint(self) -> str:
        """Return a hash of some pixels. It is the same for every copy of this scene."""
        digest = hashlib.sha256()
        for share in (0.2, 0.5, 0.8):
            window = Window(int(self.grid.width * share), int(self.grid.height * share), 64, 64)
            digest.update(
                self._read_or_refuse(self.dataset.read, 1, overlap(window, self.grid.window))
            )
        return digest.hexdigest()[:16]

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
        masks = [
            self._read_or_refuse(self.dataset.read, band, window)
            for band in self._alpha_bands
            if band not in self.bands
        ]
        if self._has_shared_mask:
            masks.append(self._read_or_refuse(self.dataset.read_masks, self.bands[0], window))
        for mask in masks:
            np.copyto(values, np.nan, where=mask == 0)
        return values

    def _read_bands(self, bands: list[int], window: Window, dtype: DTypeLike) -> Floats:
        """Read bands of one data type, and apply each band's nodata, mask, scale and offset."""
        stored = self._read_or_refuse(self.dataset.read, bands, window)
        with np.errstate(over="ignore", invalid="ignore"):
            values: Floats = stored.astype(dtype, copy=False)
            for band, raw, value in zip(bands, stored, values, strict=True):
                nodata = self._nodata[band]
                is_float = raw.dtype.kind == "f"
                missing = []
                if nodata is not None and not np.isnan(nodata):
                    missing.append(raw == nodata)
                if is_float and not -_NODATA_MAGNITUDE < raw.min() <= raw.max() < _NODATA_MAGNITUDE:
                    missing.append(np.abs(raw) >= _NODATA_MAGNITUDE)
                if band in self._bands_with_masks:
                    missing.append(self._read_or_refuse(self.dataset.read_masks, band, window) == 0)
                if (self._scales[band], self._offsets[band]) != (1, 0):
                    value[:] = raw * np.float64(self._scales[band]) + self._offsets[band]
                for low, high in self._nodata_ranges[band].astype(dtype):
                    missing.append((value >= low) & (value <= high))
                for mask in missing:
                    np.copyto(value, np.nan, where=mask)
        return values

    def _read_or_refuse(self, read: Any, bands: int | list[int], window: Window) -> Any:
        """Call one of the dataset's read methods, and turn its error into a Refusal."""
        try:
            return read(bands, window=window)
        except RasterioError as error:
            raise Refusal(
                f"{self.path} cannot be read ({error.__cause__ or error}); it is damaged or "
                "incomplete, so copy or download it again."
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.dataset.close()
