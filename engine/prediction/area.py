"""Find the area to predict, from the parameters EXTENT and MASK."""

from __future__ import annotations

import math

from affine import Affine
from rasterio.crs import CRS
from rasterio.errors import CRSError
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.kinds import Box
from ..io.rasters.grid import Grid, overlap
from .windows import Area


def select(
    grid: Grid, extent: Box | None, mask: str | None, scene: str
) -> tuple[Window, Area | None]:
    """Return the window that the outputs cover, and a function that tells its wanted pixels.

    The function is None if there is no mask. `scene` is the scene's name, for messages.
    """
    window = grid.window
    area = None
    if extent:
        try:
            crs = CRS.from_user_input(extent.crs) if extent.crs else None
        except CRSError as error:
            raise Refusal(
                f"EXTENT is in an unknown CRS, {extent.crs}; name its CRS by an EPSG code."
            ) from error
        # The extent is described as a grid of one pixel, which can be located in the scene's grid.
        width = extent.right - extent.left
        height = extent.top - extent.bottom
        box = Grid(1, 1, Affine(width, 0, extent.left, 0, height, extent.bottom), crs)
        window = box.window_in(grid, box.window)
        if (
            window
            and grid.circles_the_earth
            and not 0 <= window.col_off <= grid.width - window.width
        ):
            # The extent lies at both edges of a map of the world.
            window = Window(0, window.row_off, grid.width, window.height)
        if window:
            window = overlap(window, grid.window)
        if not window:
            raise Refusal(f"EXTENT lies outside {scene}; check its numbers and its CRS.")
    if mask:
        from ..io.vectors import Polygons, read_features

        area = Polygons(read_features(mask), grid)
        left, top = map(math.floor, area.bounds[:2])
        right, bottom = map(math.ceil, area.bounds[2:])
        window = overlap(window, Window(left, top, right - left, bottom - top))
        if not window:
            place = f"{scene} or EXTENT" if extent else scene
            raise Refusal(f"The polygons of MASK lie outside {place}; check their CRS.")
    return window, area
