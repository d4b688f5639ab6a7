"""One zone's mean and total, with their standard deviations."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.crs import CRS
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ....models.format.card import Correlation
from ...io.rasters.grid import overlap, split
from ...io.rasters.ground import Ground
from ...io.rasters.reading import Raster
from ...io.vectors import coordinates, moved, polygons_of
from ...support.arrays import Geometries
from .coverage import coverage
from .pairs import TILE, PairSum

_NO_UNITS = "No total, because the map's units are unknown. Set \"The map's values are per\"."


@dataclass
class Row:
    mean: float = math.nan
    mean_sd: float = math.nan
    total: float = math.nan
    total_sd: float = math.nan
    area: float = math.nan
    covered: float = math.nan
    note: str | None = None


@dataclass(frozen=True)
class ZonalAggregator:
    mean: Raster
    variance: Raster
    ground: Ground
    correlation: Correlation
    in_pixels: bool
    """Whether the correlation's ranges are in pixels."""
    per: str | None
    min_covered: float

    def _area_beyond(self, shape: Geometries) -> tuple[float, float]:
        """Of the part that is off the raster, on the ground and in pixels."""
        grid = self.mean.grid
        beyond = shapely.difference(shape, shapely.box(0, 0, grid.width, grid.height))
        if beyond.area and grid.crs and (grid.crs.is_geographic or grid.crs.is_projected):
            [flat] = moved(np.array([beyond]), grid, coordinates(CRS.from_epsg(6933)))
            if flat is not None and flat.is_valid and flat.bounds[2] - flat.bounds[0] < 1.7e7:
                return flat.area, beyond.area  # an equal-area CRS, away from the date line
        return beyond.area * math.prod(self.ground.steps(grid.window)), beyond.area

    def row(self, shape: Geometries) -> Row:
        """`shape` is in the raster's pixel coordinates."""
        if shape is None or shape.is_empty:
            return Row(note="no geometry, or none that the raster's CRS can hold")
        note = None if shape.is_valid else "invalid polygon, repaired"
        parts = polygons_of(shapely.make_valid(shape, method="structure") if note else shape)
        if not len(parts):
            return Row(note="not a polygon with an area")
        shape = parts[0] if len(parts) == 1 else shapely.union_all(parts)
        (left, top), (right, bottom) = (
            map(math.floor, shape.bounds[:2]),
            map(math.ceil, shape.bounds[2:]),
        )
        whole = Window(left, top, right - left, bottom - top)
        box = overlap(whole, self.mean.grid.window)
        area, pixels = (0.0, 0.0) if box == whole else self._area_beyond(shape)
        weight = weighted = 0.0
        if box is not None:
            pairs = PairSum(
                self.correlation, box, (1, 1) if self.in_pixels else self.ground.steps(box)
            )
            for tile in split(Window(0, 0, box.width, box.height), TILE, TILE):
                window = Window(
                    box.col_off + tile.col_off, box.row_off + tile.row_off, tile.width, tile.height
                )
                shares = coverage(shape, window)
                if not shares.any():
                    continue
                areas = shares * self.ground.areas(window)
                area, pixels = area + float(areas.sum()), pixels + float(shares.sum())
                means, variances = (
                    self.mean.read(window, float)[0],
                    self.variance.read(window, float)[0],
                )
                if (variances < 0).any():
                    raise Refusal(
                        f"{self.variance.name} has negative values, so it is no variance; "
                        "check that MEAN and VARIANCE are not swapped."
                    )
                weights = shares if self.per == "pixel" else areas
                if (missing := np.isnan(means + variances)).any():
                    weights, means[missing], variances[missing] = weights * ~missing, 0, 0
                weight += float(weights.sum())
                weighted += float((weights * means).sum())  # BLAS would start threads for this
                pairs.add(tile, weights * np.sqrt(variances))
        if not weight:
            return Row(
                area=area, covered=0, note="no values in the zone" if box else "outside the raster"
            )
        size = pixels if self.per == "pixel" else area
        row = Row(
            weighted / weight, math.sqrt(max(0, pairs.total())) / weight, area=area, note=note
        )
        row.covered = min(1.0, round(weight / size, 9))
        if row.covered < self.min_covered:
            row.note = f"No total, because only {row.covered:.1%} of the zone has values."
        elif self.per is None:
            row.note = _NO_UNITS
        else:  # what little is missing counts at the zone's mean
            size /= 10_000 if self.per == "hectare" else 1
            row.total, row.total_sd = row.mean * size, row.mean_sd * size
        return row
