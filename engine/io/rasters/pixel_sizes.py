"""Bring a scene to the pixel size that a model takes."""

from __future__ import annotations

from ....jobs.errors import Refusal
from ....jobs.limits import MAX_ENLARGEMENT, MAX_REDUCTION, MAX_SIDE
from .reading import BandSource
from .resampling import Resampled

TOLERANCE = 0.2
"""A scene is resampled if its pixel size differs from the model's by more than this share."""


def at_pixel_size(
    source: BandSource,
    name: str,
    pixel_size: tuple[float, float] | None,
    tolerance: float = TOLERANCE,
) -> BandSource:
    """Return the source, resampled to a pixel size in metres. Messages call the source `name`.

    The source is returned unchanged if its pixel size is within the tolerance, or if either size is
    unknown.
    """
    source_size = source.grid.pixel_size
    if source_size is None or pixel_size is None:
        return source
    sides = zip(source_size, pixel_size, strict=True)
    if all(abs(actual / wanted - 1) <= tolerance + 1e-9 for actual, wanted in sides):
        return source
    grid = source.grid.scaled(pixel_size[0] / source_size[0], pixel_size[1] / source_size[1])
    if (
        not 1 / MAX_REDUCTION <= source_size[0] / pixel_size[0] <= MAX_ENLARGEMENT
        or max(grid.width, grid.height) > MAX_SIDE
    ):
        raise Refusal(
            f"{name} has pixels of {source_size[0]:.4g} m, but pixels of {pixel_size[0]:.4g} m are "
            "needed. The difference is too large for resampling; check the raster's CRS, and that "
            "it is the right raster."
        )
    return Resampled(source, grid)
