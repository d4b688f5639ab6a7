"""Calculate a map's mean and total over one zone, with their standard deviations."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from rasterio.crs import CRS
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ....models.format.card import Correlation
from ...io.longitudes import rejoined
from ...io.rasters.grid import overlap, split
from ...io.rasters.ground import Ground
from ...io.rasters.reading import Raster
from ...io.rasters.sources import read_around
from ...io.vectors import coordinates, moved, polygons_of
from ...support.arrays import Floats, Geometries
from ...support.threads import Pipeline, cores
from .coverage import coverage
from .pairs import PIECE, PairSum

_NO_UNITS = "No total, because the map's units are unknown. Set \"The map's values are per\"."

_EQUAL_AREA_EPSG = 6933
"""The code of a CRS in metres that keeps areas true all over the world."""

_MOST_WIDTH = 1.7e7
"""A shape that spans this many metres, about half the world, is taken to cross the date line."""

_M2_PER_HECTARE = 10_000

_FEW_PIECES = 16
"""The pieces of a zone that has more than this many are summed on all cores."""


@dataclass
class Row:
    """The results for one zone. They become the fields of the output, with NaN for no value."""

    mean: float = math.nan
    mean_sd: float = math.nan
    total: float = math.nan
    total_sd: float = math.nan
    area: float = math.nan
    """The area of the whole zone on the ground."""
    covered: float = math.nan
    """The share of the zone that has values."""
    note: str | None = None
    """A remark for the user, such as why a result is missing."""


@dataclass
class _Sums:
    """Sums over a zone. A pixel's weight is its area in the zone, on the ground or in pixels."""

    area: float = 0.0
    pixels: float = 0.0
    weight: float = 0.0
    """The sum of the weights of the pixels that have values."""
    weighted_sum: float = 0.0
    variance: float = 0.0
    """The variance of the weighted sum."""


def _bounding_window(shape: Geometries) -> Window:
    """Return the smallest window of whole pixels that holds a shape in pixel coordinates."""
    left, top = map(math.floor, shape.bounds[:2])
    right, bottom = map(math.ceil, shape.bounds[2:])
    return Window(left, top, right - left, bottom - top)


@dataclass(frozen=True)
class ZonalAggregator:
    """Sums a map over zones, and allows for the correlation of its errors."""

    mean: Raster
    variance: Raster
    ground: Ground
    correlation: Correlation
    in_pixels: bool
    """Whether the correlation's ranges are in pixels."""
    per: str | None
    """The area that the map's values refer to: "hectare", "m2", "pixel", or None if unknown."""
    min_covered: float
    """A zone gets a total only if at least this share of it has values."""

    @property
    def _mapped(self) -> Window:
        """The window in which the map has pixels. A map of the world goes on beyond its edge."""
        grid = self.mean.grid
        return Window(0, 0, 2 * grid.width, grid.height) if grid.circles_the_earth else grid.window

    def row(self, shape: Geometries) -> Row:
        """Return the results for one zone, whose `shape` is in the raster's pixel coordinates."""
        if shape is None or shape.is_empty:
            return Row(note="The zone has no geometry, or it cannot be placed in the map's CRS.")
        notes = []
        if not shape.is_valid:
            shape = shapely.make_valid(shape, method="structure")
            notes.append("The polygon was invalid, so a repaired copy was used.")
        polygons = polygons_of(shape)
        if not len(polygons):
            return Row(note="The zone is not a polygon, or it has no area.")
        shape = polygons[0] if len(polygons) == 1 else shapely.union_all(polygons)
        shape = rejoined(shape, self.mean.grid)

        bounds = _bounding_window(shape)
        box = overlap(bounds, self._mapped)
        sums = _Sums()
        if box != bounds:
            sums.area, sums.pixels = self._area_outside(shape)
        if box is None:
            return Row(area=sums.area, covered=0, note="The zone lies outside the raster.")
        self._add_pixels(sums, shape, box)
        if not sums.weight:
            return Row(area=sums.area, covered=0, note="The map has no values in this zone.")

        size = sums.pixels if self.per == "pixel" else sums.area
        row = Row(
            mean=sums.weighted_sum / sums.weight,
            mean_sd=math.sqrt(max(0, sums.variance)) / sums.weight,
            area=sums.area,
            covered=min(1.0, round(sums.weight / size, 9)),
        )
        if row.covered < self.min_covered:
            notes.append(f"No total, because only {row.covered:.1%} of the zone has values.")
        elif self.per is None:
            notes.append(_NO_UNITS)
        else:
            if self.per == "hectare":
                size /= _M2_PER_HECTARE
            # The part of the zone that has no values is counted at the zone's mean.
            row.total, row.total_sd = row.mean * size, row.mean_sd * size
        row.note = " ".join(notes) or None
        return row

    def _area_outside(self, shape: Geometries) -> tuple[float, float]:
        """Return how much of a shape lies outside the raster, on the ground and in pixels."""
        grid = self.mean.grid
        outside = shapely.difference(shape, shapely.box(*self._mapped.flatten()))
        if outside.area and grid.crs and (grid.crs.is_geographic or grid.crs.is_projected):
            equal_area = coordinates(CRS.from_epsg(_EQUAL_AREA_EPSG))
            [projected] = moved(np.array([outside]), grid, equal_area)
            if projected is not None and projected.is_valid:
                left, _, right, _ = projected.bounds
                if right - left < _MOST_WIDTH:
                    return projected.area, outside.area
        return outside.area * math.prod(self.ground.steps(grid.window)), outside.area

    def _add_pixels(self, sums: _Sums, shape: Geometries, box: Window) -> None:
        """Add the pixels that a shape covers to `sums`. They all lie in the window `box`."""
        pixel_size = (1, 1) if self.in_pixels else self.ground.steps(box)
        pairs = PairSum(self.correlation, box, pixel_size)
        pieces = list(split(Window(0, 0, box.width, box.height), PIECE, PIECE))
        sum_piece = partial(self._sum_piece, shape, box, pairs)
        with Pipeline() as pipeline:
            is_large = len(pieces) > _FEW_PIECES
            summed = (
                pipeline.map(sum_piece, pieces, cores()) if is_large else map(sum_piece, pieces)
            )
            for piece_sums in summed:
                for name, value in vars(piece_sums).items():
                    setattr(sums, name, getattr(sums, name) + value)
        if sums.weight:
            sums.variance += pairs.between_pieces()

    def _sum_piece(self, shape: Geometries, box: Window, pairs: PairSum, piece: Window) -> _Sums:
        """Return the sums over one piece of the `box`, and add the piece to `pairs`."""
        window = Window(
            box.col_off + piece.col_off, box.row_off + piece.row_off, piece.width, piece.height
        )
        shares = coverage(shape, window)
        if not shares.any():
            return _Sums()
        areas = shares * self.ground.areas(window)
        means, variances = self._read(window)
        weights = shares if self.per == "pixel" else areas
        if (missing := np.isnan(means + variances)).any():
            weights = np.where(missing, 0, weights)
            means[missing] = variances[missing] = 0
        return _Sums(
            area=float(areas.sum()),
            pixels=float(shares.sum()),
            weight=float(weights.sum()),
            # This is not written as a dot product, because BLAS would start threads for that.
            weighted_sum=float((weights * means).sum()),
            variance=pairs.add(piece, weights * np.sqrt(variances)),
        )

    def _read(self, window: Window) -> tuple[Floats, Floats]:
        """Return the means and the variances in a window."""
        means, variances = (
            read_around(raster.grid, partial(raster.read, dtype=float), window)[0]
            for raster in (self.mean, self.variance)
        )
        if (variances < 0).any():
            raise Refusal(
                f"{self.variance.name} has negative values, so it cannot be a variance. "
                "Check that MEAN and VARIANCE are not swapped."
            )
        return means, variances
