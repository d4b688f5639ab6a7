"""The part of a scene that EXTENT and MASK leave to predict."""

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
    """The window that the outputs cover, and which of its pixels are wanted."""
    window, area = grid.window, None
    if extent:
        try:
            crs = CRS.from_user_input(extent.crs) if extent.crs else None
        except CRSError as error:
            raise Refusal(f"EXTENT is in an unknown CRS, {extent.crs}.") from error
        size = extent.right - extent.left, extent.top - extent.bottom
        box = Grid(1, 1, Affine(size[0], 0, extent.left, 0, size[1], extent.bottom), crs)
        window = box.window_in(grid, box.window)
        if not (window := window and overlap(window, grid.window)):
            raise Refusal(f"EXTENT lies outside {scene}; check its numbers and its CRS.")
    if mask:
        from ..io.vectors import Polygons, read_features

        area = Polygons(read_features(mask), grid)
        (left, top), (right, bottom) = (
            map(math.floor, area.bounds[:2]),
            map(math.ceil, area.bounds[2:]),
        )
        if not (window := overlap(window, Window(left, top, right - left, bottom - top))):
            raise Refusal(
                f"The polygons of MASK lie outside {scene}{' or EXTENT' * bool(extent)}; "
                "check their CRS."
            )
    return window, area
