"""A scene as an ensemble sees it: the right bands, at the right pixel size, in tiles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rasterio.enums import Resampling
from rasterio.windows import Window

from ...models.format.card import Applicability
from ...models.format.model import Model
from ..io.rasters.pixel_sizes import at_pixel_size
from ..io.rasters.reading import Raster
from ..io.rasters.resampling import aligned
from ..io.rasters.sources import Joined
from ..support.arrays import Floats, Mask
from .ensemble import Ensemble

if TYPE_CHECKING:
    from .dissimilarity import TrainingAreas

_SAMPLED_VALUES = 24 << 20
"""A scene with many bands gets fewer and smaller samples, to stay near this many values."""

_FEWEST_SAMPLES = 18
_MOST_SAMPLES = 32
_LARGE_SAMPLE_SIDE = 256
_SMALL_SAMPLE_SIDE = 128

_MOST_TRIES = 96
"""At most this many squares are read in the search for samples that have valid pixels."""


class Reading(NamedTuple):
    """One model, with the positions of its bands among those that are read, and their raster."""

    model: Model
    channels: list[int]
    raster: Raster


class Scene:
    """A raster that is read with the bands and the pixel size that an ensemble needs.

    For a change, the bands of an `earlier` raster follow its own, and every model reads both.
    """

    def __init__(
        self,
        raster: Raster,
        ensemble: Ensemble,
        bands: Sequence[int] | None,
        earlier: Raster | None = None,
    ) -> None:
        self.raster = raster
        self.dates = [raster, earlier] if earlier else [raster]
        self.ensemble = ensemble
        self.readings: list[Reading] = []
        """What each model reads on each date."""
        for date, own in enumerate(self.dates):
            for model, channels in zip(
                ensemble.models, ensemble.select_bands(own, bands), strict=True
            ):
                self.readings.append(
                    Reading(model, [date * raster.count + n for n in channels], own)
                )
        count = raster.count * len(self.dates)
        self.required = np.zeros(count, bool)
        """For each channel, whether some model cannot predict a pixel without it."""
        self._needs_filling = np.zeros(count, bool)
        """For each channel, whether some model that reads it cannot take missing values."""
        self.training_areas: list[tuple[Applicability, list[int]]] = []
        """Each distinct area of applicability of the models, with the channels of its bands."""
        coded = set()
        for model, channels, own in self.readings:
            area = model.card.applicability
            if area and own is raster and (area, channels) not in self.training_areas:
                self.training_areas.append((area, channels))
            for band, channel in zip(model.card.bands, channels, strict=True):
                self.required[channel] |= not band.optional
                self._needs_filling[channel] |= not model.takes_missing
                if band.categories:
                    coded.add(channel % raster.count)
        self.source = at_pixel_size(raster, raster.name, ensemble.pixel_size, coded=sorted(coded))
        """The raster, resampled if its pixel size is not that of the models."""
        self.grid = self.source.grid
        self.is_resampled = self.source is not raster
        if earlier:
            on_grid = aligned(
                earlier, self.grid, earlier.name, Resampling.bilinear, coded=sorted(coded)
            )
            self.source = Joined([self.source, on_grid])

    def compare(self, values: Floats, is_exact: bool) -> tuple[Floats, Floats]:
        """Return the largest dissimilarity of any date, and the sum of the dates' unlikeness."""
        by_date = [
            self._comparer.compare(own, is_exact) for own in np.split(values, len(self.dates))
        ]
        dissimilarities, shares = zip(*by_date, strict=True)
        return reduce(np.maximum, dissimilarities), reduce(np.add, shares)

    @cached_property
    def _comparer(self) -> TrainingAreas:
        """What tells how unlike the `training_areas` some pixels are."""
        from .dissimilarity import TrainingAreas

        return TrainingAreas(self.training_areas)

    def valid(self, values: Floats) -> Mask:
        """Return which pixels can be predicted: they have every required band, and at least one."""
        if not np.isnan(values.min()):
            return np.ones(values.shape[1:], bool)
        missing = np.isnan(values)
        by_date = missing.reshape(len(self.dates), -1, *missing.shape[1:])
        return np.asarray(~(missing[self.required].any(axis=0) | by_date.all(axis=1).any(axis=0)))

    def feed(self, values: Floats, window: Window, tile: Window) -> Floats:
        """Return the network's input for a `tile`.

        `window` is where the tile lies within the scene, and `values` are the predictors there. The
        rest of the tile mirrors them. A model that cannot take missing values gets the band's
        average over the tile in their place, which disturbs the valid pixels beside them least.
        """
        if self._needs_filling.any() and np.isnan(values.min()):
            values = values.copy()
            for channel in np.flatnonzero(self._needs_filling):
                missing = np.isnan(values[channel])
                values[channel][missing] = values[channel][~missing].mean(dtype=np.float64)
        top, left = window.row_off - tile.row_off, window.col_off - tile.col_off
        bottom, right = tile.height - window.height - top, tile.width - window.width - left
        if top or left or bottom or right:
            return np.pad(values, ((0, 0), (top, bottom), (left, right)), mode="symmetric")
        return np.ascontiguousarray(values)

    def sample_pixels(self) -> Floats:
        """Return the predictors of some valid pixels of the samples, as (band, pixel)."""
        pixels = []
        for sample in self.samples:
            thinned = sample[:, ::5, ::5]
            values = thinned if self.valid(thinned).any() else sample
            pixels.append(values[:, self.valid(values)])
        return np.concatenate(pixels, axis=1)

    def forget_samples(self) -> None:
        """Free the memory of the samples. They are read again if they are needed."""
        vars(self).pop("samples", None)

    @cached_property
    def has_samples(self) -> bool:
        """Whether the scene gave any samples. This stays known after `forget_samples`."""
        return bool(self.samples)

    @cached_property
    def samples(self) -> list[Floats]:
        """Squares from all over the scene that have valid pixels.

        They are the same in every run. A scene that is nearly all nodata may give none.
        """
        pixels = _SAMPLED_VALUES // self.source.count
        side = _LARGE_SAMPLE_SIDE
        if pixels < _FEWEST_SAMPLES * side**2:
            side = _SMALL_SAMPLE_SIDE
        count = min(max(pixels // side**2, _FEWEST_SAMPLES), _MOST_SAMPLES)
        columns, rows = (-(-size // side) for size in (self.grid.width, self.grid.height))
        tries = min(_MOST_TRIES, columns * rows)
        places = np.random.default_rng(0).choice(columns * rows, tries, replace=False)
        squares = (
            self.source.read(Window(column * side, row * side, side, side))
            for row, column in (divmod(int(place), columns) for place in places)
        )
        return list(islice((values for values in squares if self.valid(values).any()), count))
