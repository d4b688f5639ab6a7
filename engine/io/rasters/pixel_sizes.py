"""The size of a scene's pixels on the ground, and how to bring it to the size that a model takes.

In degrees or in Mercator, the nominal size in `Grid.pixel_size` holds only at the equator. At 60°
north or south, a pixel is half as wide as that. The true size is measured at the scene's centre.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ....jobs.errors import Refusal
from ....jobs.limits import MAX_ENLARGEMENT, MAX_REDUCTION, MAX_SIDE
from .grid import Grid
from .ground import Ground
from .reading import BandSource
from .resampling import Resampled

TOLERANCE = 0.2
"""A scene is resampled if its pixel size differs from the model's by more than this share."""

COARSE_METRES = 900
"""Pixels of this size or more, such as 30 seconds of arc, are those of weather and climate data."""

_CYLINDRICAL = {"merc", "webmerc", "eqc", "cea", "mill", "gall", "cc"}
"""PROJ's names of the projections whose scale changes strongly with the latitude."""

Sides = tuple[float, float]
"""A pixel's width and height in metres."""


def true_pixel_size(grid: Grid) -> Sides | None:
    """Return the size on the ground of a pixel at the grid's centre, or None without a CRS.

    Projections such as UTM are made to be true where they are used, so their own metres are kept.
    """
    if grid.crs is None or grid.pixel_size is None:
        return None
    if grid.crs.is_geographic or grid.crs.to_dict().get("proj") in _CYLINDRICAL:
        return Ground(grid, nodes=3).steps(grid.window)
    return grid.pixel_size


def _weather_pixel_size(grid: Grid) -> Sides | None:
    """Return the nominal pixel size of a coarse grid in degrees, and None for any other grid.

    Weather data keep one such grid at all latitudes, and a model of them is used on that grid.
    """
    size = grid.pixel_size
    if size and grid.crs and grid.crs.is_geographic and min(size) >= COARSE_METRES:
        return size
    return None


@dataclass(frozen=True)
class PixelSize:
    """The pixel size that a model is trained at, and that scenes are brought to."""

    sides: Sides
    is_true: bool = True
    """Whether the sides are known to be those on the ground. If not, they may be nominal."""

    @classmethod
    def of(cls, grid: Grid) -> PixelSize | None:
        """Return the pixel size of a model that is trained on this grid, or None without a CRS."""
        if nominal := _weather_pixel_size(grid):
            return cls(nominal, is_true=False)
        sides = true_pixel_size(grid)
        return cls(sides) if sides else None

    def fits(self, sides: Sides, tolerance: float = TOLERANCE) -> bool:
        """Return whether both of these sides differ from this size by no more than that share."""
        pairs = zip(sides, self.sides, strict=True)
        return all(abs(actual / wanted - 1) <= tolerance + 1e-9 for actual, wanted in pairs)


def at_pixel_size(
    source: BandSource,
    name: str,
    wanted: PixelSize | None,
    tolerance: float = TOLERANCE,
    coded: Sequence[int] = (),
) -> BandSource:
    """Return the source, resampled to a pixel size. Messages call the source `name`.

    The source is returned unchanged if its pixel size is within the tolerance, or if either size is
    unknown. The bands at the positions `coded` hold categories.
    """
    nominal, size = source.grid.pixel_size, true_pixel_size(source.grid)
    if wanted is None or nominal is None or size is None or wanted.fits(size, tolerance):
        return source
    if not wanted.is_true:
        if wanted.fits(nominal, tolerance):
            return source
        size = _weather_pixel_size(source.grid) or size
    width, height = wanted.sides
    grid = source.grid.scaled(width / size[0], height / size[1])
    if (
        not 1 / MAX_REDUCTION <= size[0] / width <= MAX_ENLARGEMENT
        or max(grid.width, grid.height) > MAX_SIDE
    ):
        raise Refusal(
            f"{name} has pixels of {size[0]:.4g} m, but pixels of {width:.4g} m are needed. The "
            "difference is too large for resampling; check the raster's CRS, and that it is the "
            "right raster."
        )
    return Resampled(source, grid, coded=coded)
