"""Calculate a map's mean and total over one zone, with their standard deviations."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import shapely
from rasterio.crs import CRS
from rasterio.windows import Window

from ....models.format.card import LEAST_UNLIKE
from ...data.densities import M2_PER_HECTARE
from ...io.longitudes import rejoined
from ...io.masks import RasterMask
from ...io.rasters.grid import overlap, split
from ...io.rasters.sources import read_around
from ...io.vectors import coordinates, moved, polygons_of
from ...support.arrays import Geometries
from ...support.feedback import Feedback
from ...support.threads import Pipeline, cores
from .coverage import coverage
from .errors import ErrorModel
from .pairs import PIECE, PairSum
from .shapes import MaskPolygons
from .summed_map import SummedMap

_NEARLY_ALL = 0.99
_NOTABLE_OUTSIDE = 0.2
"""A zone gets a remark if less than the first share has values, or more than the second is outside."""

_STRIP_HEIGHT = 256
"""Zones are summed from left to right, in strips that are this many pixels high."""

_SMALL_ZONE_PIXELS = 5000

_EQUAL_AREA_EPSG = 6933
"""The code of a CRS in metres that keeps areas true all over the world."""

_MOST_WIDTH = 1.7e7
"""A shape that spans this many metres, about half the world, is taken to cross the date line."""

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
    """The area of the zone on the ground, as far as it lies in the mask."""
    covered: float = math.nan
    """The share of the zone that has values."""
    note: str | None = None
    """A remark for the user, such as why a result is missing."""
    outside: float = math.nan
    """The share of the ground with values that is outside the area of applicability."""
    is_doubtful: bool = False
    """Whether the note is a reason not to trust the total."""

    @property
    def area_ha(self) -> float:
        return self.area / M2_PER_HECTARE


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
    outside: float = 0.0
    """The sum of the weights outside the area of applicability."""
    unlike_sd: float = 0.0
    """The weighted sum of the standard deviations on ground unlike any label."""


def _bounding_window(shape: Geometries) -> Window:
    """Return the smallest window of whole pixels that holds a shape in pixel coordinates."""
    left, top = map(math.floor, shape.bounds[:2])
    right, bottom = map(math.ceil, shape.bounds[2:])
    return Window(left, top, right - left, bottom - top)


@dataclass(frozen=True)
class ZonalAggregator:
    """Sums a map over zones, and allows for the correlation of its errors."""

    map: SummedMap
    errors: ErrorModel
    min_covered: float
    """A zone gets a total only if at least this share of it has values."""
    mask: RasterMask | None = None
    mask_polygons: MaskPolygons | None = None

    @property
    def _mapped(self) -> Window:
        """The window in which pixels count. A map of the world goes on beyond its edge."""
        grid = self.map.grid
        if grid.circles_the_earth:
            return Window(0, 0, 2 * grid.width, grid.height)
        return self.mask.window if self.mask else grid.window

    def rows(self, shapes: Geometries, feedback: Feedback) -> list[Row]:
        """Return the row of each zone, in the order of `shapes`, which are in pixel coordinates."""
        # Neighbouring zones are summed one after another, so that each chunk is read only once.
        left, top, right, bottom = np.nan_to_num(shapely.bounds(shapes)).T
        order = np.lexsort((left, top // _STRIP_HEIGHT))
        # Threads only slow down small zones, whose time goes into Python's own work.
        is_small = ((right - left) * (bottom - top) <= _SMALL_ZONE_PIXELS)[order]
        rows = [Row()] * len(shapes)
        with Pipeline() as pipeline:
            small, large = order[is_small], order[~is_small]
            summed = chain(
                map(self.row, shapes[small]), pipeline.map(self.row, shapes[large], cores())
            )
            for done, (index, row) in enumerate(zip([*small, *large], summed, strict=True)):
                rows[index] = row
                feedback.progress(done / len(shapes))
        return rows

    def row(self, shape: Geometries) -> Row:
        """Return the results for one zone, whose `shape` is in the raster's pixel coordinates."""
        if shape is None or shape.is_empty:
            return Row(note="The zone has no geometry, or it cannot be placed in the map's CRS.")
        notes = []
        if not shape.is_valid:
            shape = shapely.make_valid(shape, method="structure")
            notes.append("The polygon was invalid, so a repaired copy was used.")
        if not isinstance(shape, shapely.Polygon):
            polygons = polygons_of(shape)
            if not len(polygons):
                return Row(note="The zone is not a polygon, or it has no area.")
            is_plain = isinstance(shape, shapely.MultiPolygon)
            shape = shape if is_plain else shapely.union_all(polygons)
        if shape.is_empty:
            return Row(note="The zone is not a polygon, or it has no area.")
        shape = rejoined(shape, self.map.grid)
        if self.mask_polygons and (shape := self.mask_polygons.cut(shape)).is_empty:
            return self._empty_row()

        bounds = _bounding_window(shape)
        box = overlap(bounds, self._mapped)
        sums = _Sums()
        if box != bounds and not self.mask:
            sums.area, sums.pixels = self._area_outside(shape)
        if box is None:
            return Row(area=sums.area, covered=0, note="The zone lies outside the raster.")
        self._add_pixels(sums, shape, box)
        if self.mask and not sums.area:
            return self._empty_row()
        if not sums.weight:
            return Row(area=sums.area, covered=0, note="The map has no values in this zone.")
        return self._finished(sums, notes)

    def _empty_row(self) -> Row:
        total = 0.0 if self.map.per else math.nan
        return Row(
            total=total, total_sd=total, area=0, note="The mask leaves nothing of this zone."
        )

    def _finished(self, sums: _Sums, notes: list[str]) -> Row:
        per = self.map.per
        size = sums.pixels if per == "pixel" else sums.area
        # On ground unlike any label, the map may be wrong in the same way everywhere.
        variance = (
            max(0, sums.variance) + (1 - self.errors.correlation.constant) * sums.unlike_sd**2
        )
        row = Row(
            mean=sums.weighted_sum / sums.weight,
            mean_sd=self.errors.factor * math.sqrt(variance) / sums.weight,
            area=sums.area,
            covered=min(1.0, round(sums.weight / size, 9)),
            outside=sums.outside / sums.weight,
        )
        if row.covered < self.min_covered:
            notes.append(f"No total, because only {row.covered:.1%} of the zone has values.")
        elif per:
            if per == "hectare":
                size /= M2_PER_HECTARE
            row.total, row.total_sd = row.mean * size, row.mean_sd * size
            if row.covered < _NEARLY_ALL:
                row.is_doubtful = True
                notes.append(
                    f"{1 - row.covered:.0%} of the zone has no values, and counts at the zone's mean. "
                    "To leave that ground out, give a mask."
                )
        if row.outside > _NOTABLE_OUTSIDE:
            row.is_doubtful = True
            notes.append(
                f"{row.outside:.0%} of the zone is outside the model's area of applicability."
            )
        row.note = " ".join(notes) or None
        return row

    def _area_outside(self, shape: Geometries) -> tuple[float, float]:
        """Return how much of a shape lies outside the raster, on the ground and in pixels."""
        grid = self.map.grid
        outside = shapely.difference(shape, shapely.box(*self._mapped.flatten()))
        if outside.area and grid.crs and (grid.crs.is_geographic or grid.crs.is_projected):
            equal_area = coordinates(CRS.from_epsg(_EQUAL_AREA_EPSG))
            [projected] = moved(np.array([outside]), grid, equal_area)
            if projected is not None and projected.is_valid:
                left, _, right, _ = projected.bounds
                if right - left < _MOST_WIDTH:
                    return projected.area, outside.area
        return outside.area * math.prod(self.map.ground.steps(grid.window)), outside.area

    def _add_pixels(self, sums: _Sums, shape: Geometries, box: Window) -> None:
        """Add the pixels that a shape covers to `sums`. They all lie in the window `box`."""
        pixel_size = (1, 1) if self.errors.unit == "pixel" else self.map.ground.steps(box)
        pairs = PairSum(self.errors.correlation, box, pixel_size)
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
        grid, summed = self.map.grid, self.map
        if self.mask:
            mask = self.mask
            shares *= read_around(grid, lambda own: mask(own)[None], window)[0]
        if not shares.any():
            return _Sums()
        areas = shares * summed.ground.areas(window)
        means, variances = summed.moments(window)
        weights = shares if summed.per == "pixel" else areas
        if (missing := np.isnan(means + variances)).any():
            weights = np.where(missing, 0, weights)
            means[missing] = variances[missing] = 0
        weighted_sds = weights * np.sqrt(variances)
        sums = _Sums(
            area=float(areas.sum()),
            pixels=float(shares.sum()),
            weight=float(weights.sum()),
            # This is not written as a dot product, because BLAS would start threads for that.
            weighted_sum=float((weights * means).sum()),
            variance=pairs.add(piece, weighted_sds),
        )
        if summed.applicability:
            dissimilarity = summed.read(summed.applicability, window)
            sums.outside = float(weights[dissimilarity > 1].sum())
            sums.unlike_sd = float(weighted_sds[dissimilarity > LEAST_UNLIKE].sum())
        return sums
