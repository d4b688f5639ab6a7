"""A scene as an ensemble sees it: the right bands, at the right pixel size, in tiles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np
from rasterio.windows import Window

from ..io.rasters.reading import Raster
from ..io.rasters.resampling import at_pixel_size
from ..support.arrays import Floats, Mask
from .ensemble import Ensemble

_SAMPLED_VALUES = 24 << 20
"""A scene with many bands gets fewer and smaller samples, which hold about this many values."""

_FEWEST_SAMPLES, _MOST_SAMPLES, _TRIES = 18, 32, 96


class Scene:
    def __init__(self, raster: Raster, ensemble: Ensemble, bands: Sequence[int] | None) -> None:
        self.raster, self.ensemble = raster, ensemble
        self.channels = ensemble.select_bands(raster, bands)
        self.source = at_pixel_size(raster, raster.name, ensemble.pixel_size)
        self.grid = self.source.grid
        self.required = np.zeros(raster.count, bool)
        self._filled = np.zeros(raster.count, bool)
        for model, channels in zip(ensemble.models, self.channels, strict=True):
            for band, channel in zip(model.card.bands, channels, strict=True):
                self.required[channel] |= not band.optional
                self._filled[channel] |= not model.takes_missing

    def valid(self, values: Floats) -> Mask:
        """Where there is a band, and every band that the models cannot do without."""
        if not np.isnan(values.min()):
            return np.ones(values.shape[1:], bool)
        missing = np.isnan(values)
        return np.asarray(~(missing[self.required].any(axis=0) | missing.all(axis=0)))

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

    def sample_pixels(self) -> Floats:
        """Some valid pixels of the samples, as (band, pixel)."""
        thinned = [values[:, ::5, ::5] for values in self.samples]
        found = [
            own if self.valid(own).any() else whole
            for own, whole in zip(thinned, self.samples, strict=True)
        ]
        return np.concatenate([values[:, self.valid(values)] for values in found], axis=1)

    def forget_samples(self) -> None:
        """Give back their memory. They are read again if they are needed."""
        vars(self).pop("samples", None)

    @cached_property
    def has_samples(self) -> bool:
        return bool(self.samples)

    @cached_property
    def samples(self) -> list[Floats]:
        """Squares from all over the scene that have valid pixels.

        They are the same in every run. A scene that is nearly all nodata may give none.
        """
        pixels = _SAMPLED_VALUES // self.source.count
        side = 256 if pixels >= _FEWEST_SAMPLES * 256**2 else 128
        count = min(max(pixels // side**2, _FEWEST_SAMPLES), _MOST_SAMPLES)
        columns, rows = (-(-size // side) for size in (self.grid.width, self.grid.height))
        cells = np.random.default_rng(0).choice(columns * rows, min(_TRIES, columns * rows), False)
        squares = (
            self.source.read(Window(column * side, row * side, side, side))
            for row, column in (divmod(int(cell), columns) for cell in cells)
        )
        return list(islice((values for values in squares if self.valid(values).any()), count))
