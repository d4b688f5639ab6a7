"""A raster seen on another grid."""

from __future__ import annotations

import math

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.warp import reproject
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ....jobs.limits import MAX_ENLARGEMENT, MAX_REDUCTION, MAX_SIDE
from ...support.arrays import Floats
from .grid import Grid, grown, overlap, split, within
from .reading import BandSource

TOLERANCE = 0.2
"""By how much a pixel size may differ from a model's before the scene is resampled."""

_MAX_VALUES = 8 << 20
_PLAIN = CRS.from_wkt('LOCAL_CS["plain"]')  # the warper needs a CRS, even where none changes


class Resampled:
    """`source` on `grid`. Finer pixels are averaged, where they cover half of the new pixel.

    Coarser pixels are enlarged by the method `enlarge`. `method` overrides both.
    """

    def __init__(
        self,
        source: BandSource,
        grid: Grid,
        enlarge: Resampling = Resampling.bilinear,
        method: Resampling | None = None,
    ) -> None:
        self.source, self.grid, self.count = source, grid, source.count
        self.ratio = _pixel_ratio(source.grid, grid)
        """How many of the source's pixels lie along one side of a new pixel."""
        default = Resampling.average if self.ratio > 1.001 else enlarge
        self._method = default if method is None else method
        self._moves = bool(grid.crs and source.grid.crs and grid.crs != source.grid.crs)

    def read(self, window: Window) -> Floats:
        values = np.full((self.count, window.height, window.width), np.nan, np.float32)
        side = max(1, int(math.sqrt(_MAX_VALUES / self.count) / max(1, self.ratio)))
        inside = overlap(window, self.grid.window)
        for part in split(inside, side, side) if inside else ():
            needed = self.grid.window_in(self.source.grid, part)
            if needed and overlap(needed, self.source.grid.window):
                margin = 3 * math.ceil(self.ratio)
                needed = overlap(grown(needed, margin), grown(self.source.grid.window, margin))
                values[within(part, window)] = self._resample(needed, part)
        return values

    def _resample(self, needed: Window, part: Window) -> Floats:
        """Missing pixels get no weight: values and validity are resampled alike, and divided."""

        def warp(array: Floats, method: Resampling) -> Floats:
            result = np.zeros((len(array), part.height, part.width), np.float32)
            reproject(
                array,
                result,
                src_transform=_corner(self.source.grid, needed),
                dst_transform=_corner(self.grid, part),
                src_crs=self.source.grid.crs if self._moves else _PLAIN,
                dst_crs=self.grid.crs if self._moves else _PLAIN,
                resampling=method,
            )
            return result

        values = self.source.read(needed)
        missing = np.isnan(values)
        values[missing] = 0
        shared = (missing == missing[0]).all()
        valid = (~missing[:1] if shared else ~missing).astype(np.float32)
        weight = warp(valid, self._method)
        cover = weight if self._method == Resampling.average else warp(valid, Resampling.nearest)
        return warp(values, self._method) / np.where(cover >= 0.5 - 1e-4, weight, np.nan)


def _corner(grid: Grid, window: Window) -> Affine:
    corner = grid.transform @ Affine.translation(window.col_off, window.row_off)
    # rasterio takes a transform that is the identity, flipped or not, for none at all.
    return (
        corner @ Affine.translation(1e-4, 1e-4) if abs(corner.c) + abs(corner.f) < 1e-5 else corner
    )


def _pixel_ratio(source: Grid, target: Grid) -> float:
    """The side of a target pixel in source pixels, at the middle of the smaller of the two."""
    reach = source.window_in(target, source.window)
    shared = (reach and overlap(reach, target.window)) or target.window
    x, y = shared.col_off + shared.width / 2, shared.row_off + shared.height / 2
    columns, rows = target.pixels_in(source, np.array([x, x + 1, x]), np.array([y, y, y + 1]))
    with np.errstate(invalid="ignore"):
        ratio = float(np.hypot(columns[1:] - columns[0], rows[1:] - rows[0]).max())
    return ratio if math.isfinite(ratio) else 1


def at_pixel_size(
    source: BandSource,
    name: str,
    pixel_size: tuple[float, float] | None,
    tolerance: float = TOLERANCE,
) -> BandSource:
    """The source with pixels of this size in metres, unless its own are near that or unknown."""
    own = source.grid.pixel_size
    if own is None or pixel_size is None:
        return source
    if all(abs(a / b - 1) <= tolerance + 1e-9 for a, b in zip(own, pixel_size, strict=True)):
        return source
    grid = source.grid.scaled(pixel_size[0] / own[0], pixel_size[1] / own[1])
    if (
        not 1 / MAX_REDUCTION <= own[0] / pixel_size[0] <= MAX_ENLARGEMENT
        or max(grid.width, grid.height) > MAX_SIDE
    ):
        raise Refusal(
            f"{name} has pixels of {own[0]:.4g} m, too far from the {pixel_size[0]:.4g} m that are "
            "needed to be resampled; check its CRS, and that it is the right raster."
        )
    return Resampled(source, grid)


def aligned(
    source: BandSource,
    grid: Grid,
    name: str,
    enlarge: Resampling = Resampling.nearest,
    method: Resampling | None = None,
) -> BandSource:
    """The source, called `name`, on a scene's grid.

    Where either is not georeferenced, both are taken to show the same ground, if their shapes allow.
    """
    own = source.grid
    if own.transform.is_identity or grid.transform.is_identity:
        if (own.width, own.height) == (grid.width, grid.height):
            return source
        if own.width * grid.height != own.height * grid.width:
            raise Refusal(
                f"{name} has {own.width} × {own.height} pixels and its scene {grid.width} × "
                f"{grid.height}, and one of them is not georeferenced; georeference both, or "
                "save them on one grid."
            )
        grid = own.scaled(own.width / grid.width, own.height / grid.height)
    return source if own.difference(grid) is None else Resampled(source, grid, enlarge, method)
