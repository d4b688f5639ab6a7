"""A field of polygons, such as a geological map's, read as a band."""

from __future__ import annotations

from zlib import crc32

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.limits import MAX_CLASSES
from ..io.legends import name_key
from ..io.rasters.grid import Grid
from ..io.tables.missing import measurements
from ..io.tables.table import Table
from ..io.vectors import in_pixels
from ..support.arrays import Floats
from .labels.classes import class_names_in

_CODES = 1 << 24
"""float32 holds every whole number below this."""


def code_of(name: str) -> int:
    """Return a category's code. It depends on the name alone, so it is the same in every region."""
    return crc32(name_key(name).encode()) % _CODES


class PolygonBand:
    """A `BandSource` with the value of the polygon that holds each pixel's centre, or else NaN.

    Text and a few whole numbers are categories. Other numbers are a quantity.
    """

    count = 1

    def __init__(self, features: Table, field: str, grid: Grid) -> None:
        self.grid, self.name = grid, features.field(field)
        self.names: dict[int, str] = {}
        """The name of each code, if the field holds text."""
        if (names := class_names_in(features, field)) is None:
            values = measurements(features, field)
        else:
            values = np.array([code_of(name) if name else np.nan for name in names], float)
            self.names = {code_of(name): name for name in filter(None, names)}
        distinct = np.unique(values[~np.isnan(values)])
        self.is_coded = len(distinct) <= MAX_CLASSES and bool((distinct % 1 == 0).all())
        if self.names and not self.is_coded:
            raise Refusal(
                f"{self.name} in {features.name} has {len(distinct):,} different texts, and a band "
                f"can have {MAX_CLASSES} categories; choose a field with broader ones."
            )
        shapes = in_pixels(features, grid)
        is_usable = (shapely.get_dimensions(shapes) == 2) & ~np.isnan(values)
        self._shapes, self._values = shapes[is_usable], values[is_usable]
        self._tree = shapely.STRtree(self._shapes)
        if not len(self._near(grid.window)):
            raise Refusal(
                f"{features.name} has no polygon with a value of {self.name} on the stack's grid; "
                "check its CRS and the field."
            )

    def _near(self, window: Window) -> list[int]:
        (top, bottom), (left, right) = window.toranges()
        return sorted(self._tree.query(shapely.box(left, top, right, bottom)).tolist())

    def read(self, window: Window) -> Floats:
        values = np.full((window.height, window.width), np.nan, np.float32)
        if near := self._near(window):
            corner = Affine.translation(window.col_off, window.row_off)
            pairs = zip(self._shapes[near], self._values[near], strict=True)
            rasterize(pairs, out=values, transform=corner)
        return values[None]
