"""A scene as an ensemble sees it: the right bands, at the right pixel size, in tiles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from rasterio.windows import Window

from ..arrays import Floats, Mask
from ..rasters.grid import overlap
from ..rasters.reading import Raster
from ..rasters.resampling import at_pixel_size
from .ensemble import Ensemble

SAMPLE_SIDE = 128
_SAMPLES, _TRIES = 12, 64


class Scene:
    def __init__(self, raster: Raster, ensemble: Ensemble, bands: Sequence[int] | None) -> None:
        self.raster, self.ensemble = raster, ensemble
        self.channels = ensemble.select_bands(raster, bands)
        self.source = at_pixel_size(raster, ensemble.pixel_size)
        self.grid = self.source.grid
        self._required = np.zeros(raster.count, bool)
        self._filled = np.zeros(raster.count, bool)
        for model, channels in zip(ensemble.models, self.channels, strict=True):
            for band, channel in zip(model.card.bands, channels, strict=True):
                self._required[channel] |= not band.optional
                self._filled[channel] |= not model.takes_missing

    def valid(self, values: Floats) -> Mask:
        """Where there is a band, and every band that the models cannot do without."""
        if not np.isnan(values.min()):
            return np.ones(values.shape[1:], bool)
        missing = np.isnan(values)
        valid: Mask = ~(missing[self._required].any(axis=0) | missing.all(axis=0))
        return valid

    def feed(self, values: Floats, window: Window, tile: Window) -> Floats:
        """The network's input for a `tile`, from the `values` of the `window` that the scene has.

        The rest of the tile mirrors the scene. A model that cannot take missing values gets the
        band's average over the tile, which disturbs the valid pixels beside them least.
        """
        if self._filled.any() and np.isnan(values.min()):
            values = values.copy()
            for channel in np.flatnonzero(self._filled):
                missing = np.isnan(values[channel])
                values[channel][missing] = values[channel][~missing].mean(dtype=np.float64)
        top, left = window.row_off - tile.row_off, window.col_off - tile.col_off
        bottom, right = tile.height - window.height - top, tile.width - window.width - left
        if top or left or bottom or right:
            return np.pad(values, ((0, 0), (top, bottom), (left, right)), mode="symmetric")
        return np.ascontiguousarray(values)

    def sample_tiles(self, height: int, width: int, count: int) -> list[tuple[Floats, Mask]]:
        """Network inputs of this size around the samples, each with where it is valid."""
        tiles = []
        for place, _ in self.samples[:count]:
            left = max(0, min(place.col_off, self.grid.width - width))
            top = max(0, min(place.row_off, self.grid.height - height))
            tile = Window(left, top, width, height)
            window = overlap(tile, self.grid.window)
            values, valid = self.source.read(window), np.zeros((height, width), bool)
            valid[: window.height, : window.width] = self.valid(values)
            if valid.any():
                tiles.append((self.feed(values, window, tile), valid))
        return tiles

    @cached_property
    def samples(self) -> list[tuple[Window, Floats]]:
        """Some windows from all over the scene, each with its valid pixels as (band, pixel).

        They are the same in every run. A scene that is nearly all nodata may give none.
        """
        columns, rows = (-(-size // SAMPLE_SIDE) for size in (self.grid.width, self.grid.height))
        cells = np.random.default_rng(0).choice(columns * rows, min(_TRIES, columns * rows), False)
        found = []
        for row, column in (divmod(int(cell), columns) for cell in cells):
            cell = Window(column * SAMPLE_SIDE, row * SAMPLE_SIDE, SAMPLE_SIDE, SAMPLE_SIDE)
            window = overlap(cell, self.grid.window)
            values = self.source.read(window)
            if (pixels := values[:, self.valid(values)]).size:
                found.append((window, pixels[:, :: 1 + pixels.shape[1] // 2000].copy()))
            if len(found) == _SAMPLES:
                break
        return found
