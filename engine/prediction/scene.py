"""A scene as an ensemble sees it: the right bands, at the right pixel size, in tiles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import cycle, islice, product

import numpy as np
from rasterio.windows import Window

from ..arrays import Floats, Mask
from ..rasters.grid import split, within
from ..rasters.reading import Raster
from ..rasters.resampling import at_pixel_size
from .ensemble import Ensemble

SAMPLE_SIDE, _PIECE = 128, 64
_SAMPLES, _TRIES = 18, 64


class Scene:
    def __init__(self, raster: Raster, ensemble: Ensemble, bands: Sequence[int] | None) -> None:
        self.raster, self.ensemble = raster, ensemble
        self.channels = ensemble.select_bands(raster, bands)
        self.source = at_pixel_size(raster, raster.name, ensemble.pixel_size)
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
        return np.asarray(~(missing[self._required].any(axis=0) | missing.all(axis=0)))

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

    def mosaic(self, height: int, width: int, half: int) -> tuple[Floats, Mask]:
        """A network's input made of pieces of the samples, and where it is valid.

        `half` is 0 or 1: each takes every other sample. There must be samples.
        """
        own = self.samples[half::2] or self.samples
        pieces = [
            values[:, top : top + _PIECE, left : left + _PIECE]
            for top, left in product(range(0, SAMPLE_SIDE, _PIECE), repeat=2)
            for values in own
        ]
        pieces = [piece for piece in pieces if self.valid(piece).any()]
        whole, values = (
            Window(0, 0, width, height),
            np.empty((self.source.count, height, width), np.float32),
        )
        for place, piece in zip(split(whole, _PIECE, _PIECE), cycle(pieces)):
            values[within(place, whole)] = piece[:, : place.height, : place.width]
        return self.feed(values, whole, whole), self.valid(values)

    def sample_pixels(self) -> Floats:
        """Some valid pixels of the samples, as (band, pixel)."""
        found = [values[:, self.valid(values)] for values in self.samples]
        return np.concatenate(
            [pixels[:, :: 1 + pixels.shape[1] // 2000] for pixels in found], axis=1
        )

    @cached_property
    def samples(self) -> list[Floats]:
        """Squares from all over the scene that have valid pixels.

        They are the same in every run. A scene that is nearly all nodata may give none.
        """
        columns, rows = (-(-size // SAMPLE_SIDE) for size in (self.grid.width, self.grid.height))
        cells = np.random.default_rng(0).choice(columns * rows, min(_TRIES, columns * rows), False)
        squares = (
            self.source.read(
                Window(column * SAMPLE_SIDE, row * SAMPLE_SIDE, SAMPLE_SIDE, SAMPLE_SIDE)
            )
            for row, column in (divmod(int(cell), columns) for cell in cells)
        )
        return list(islice((values for values in squares if self.valid(values).any()), _SAMPLES))
