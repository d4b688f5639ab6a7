"""The tiles of a scene. They depend on the model, the scene and the job, never on the machine."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.limits import check_overlap
from ...models.graphs.footprint import Footprint
from ..io.rasters.grid import Grid
from .scene import Scene
from .settings import PredictionSettings
from .tiling import Span, even_tile, spans

OVERLAP = 64
_OVERLAPS, _LEAST_SIDE = 16, 384
"""A default tile is this many overlaps wide: less wastes work, and more falls out of the cache."""

_LAYER_VALUES = 96 << 20
"""A default tile keeps the network's largest layer under this many values."""


@dataclass(frozen=True)
class Plan:
    scene: Grid
    footprint: Footprint
    tile: tuple[int, int]
    """The height and width that the network is fed."""
    overlap: int
    """Between the tiles' outputs, in the scene's pixels."""
    blend: str

    @cached_property
    def grid(self) -> Grid:
        """The outputs' grid."""
        zoom = self.footprint.zoom
        return self.scene if zoom == 1 else self.scene.scaled(1 / zoom, 1 / zoom)

    @cached_property
    def axes(self) -> tuple[list[Span], list[Span]]:
        """The rows and the columns of tiles, in the outputs' pixels."""
        zoom = self.footprint.zoom
        rows, columns = (
            spans(size, (tile - 2 * margin) * zoom, self.overlap * zoom, self.blend)
            for size, tile, margin in zip(
                (self.grid.height, self.grid.width), self.tile, self.footprint.margin, strict=True
            )
        )
        return rows, columns

    @property
    def count(self) -> int:
        return len(self.axes[0]) * len(self.axes[1])

    def window(self, row: Span, column: Span) -> Window:
        """What a tile reads of the scene. It may reach beyond the scene's edges."""
        zoom, (top, left) = self.footprint.zoom, self.footprint.margin
        return Window(column.origin // zoom - left, row.origin // zoom - top, *self.tile[::-1])


def plan(scene: Scene, footprint: Footprint, settings: PredictionSettings, shrink: int = 1) -> Plan:
    """`shrink` divides the tile's side, for when memory has run out."""
    cards = [model.card for model in scene.ensemble.models]
    fixed = next(filter(None, footprint.fixed), None)
    if fixed and settings.tile_size not in (None, *footprint.fixed):
        raise Refusal(f"{scene.ensemble.name} takes only tiles of {fixed}; leave TILE_SIZE empty.")
    stated = settings.tile_size or next((card.tile_size for card in cards if card.tile_size), None)
    affordable = int(math.sqrt(_LAYER_VALUES / footprint.peak) // 64 * 64)
    own = [card.overlap for card in cards if card.overlap is not None]
    roomy = max(_LEAST_SIDE, _OVERLAPS * max(own or [OVERLAP]))
    largest = stated or max(128, min(roomy, affordable), 4 * (settings.overlap or 0))
    sides = [footprint.fit(-(-largest // shrink), axis) for axis in (0, 1)]
    kept = min(side - 2 * margin for side, margin in zip(sides, footprint.margin, strict=True))
    overlap = settings.overlap
    if overlap is None:
        overlap = max(own) if own and 2 * max(own) <= kept else min(OVERLAP, kept // 4)
    elif shrink > 1:
        overlap = min(overlap, kept // 2)
    check_overlap(overlap, kept)

    def side(axis: int, size: int) -> int:
        border = 2 * footprint.margin[axis]
        if size + border <= sides[axis]:
            return footprint.fit(size + border, axis)
        if stated:
            return sides[axis]
        even = even_tile(size, sides[axis] - border, overlap) + border
        return min(sides[axis], footprint.fit(-(-even // 8) * 8, axis))

    tile = side(0, scene.grid.height), side(1, scene.grid.width)
    return Plan(scene.grid, footprint, tile, overlap, settings.blend)
