"""Lay out the tiles of a scene.

The layout depends on the model, the scene and the job, and never on the machine.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.limits import check_overlap
from ...models.graphs.footprint import Footprint
from ..io.rasters.grid import Grid
from .scene import Scene
from .settings import PredictionSettings
from .tiling import Span, clipped, even_tile, spans

OVERLAP = 64
"""The overlap in pixels, where neither the job nor a model states one."""

_OVERLAPS_PER_SIDE = 16
"""A default tile is this many overlaps wide.

A smaller tile wastes work on the overlap, and a larger one does not fit in the processor's cache.
"""

_LEAST_PREFERRED_SIDE = 384
"""A small overlap does not make the default tile narrower than this."""

_LEAST_SIDE = 128
"""The limit of `_LAYER_VALUES` does not make the default tile narrower than this."""

_LAYER_VALUES = 96 << 20
"""A default tile keeps the network's largest layer under this many values."""


def _rounded_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def _alignment(footprint: Footprint) -> int:
    """Return the number of pixels at whose multiples the tiles begin.

    A multiple that is no power of two comes from patches, such as the 14 × 14 pixels of a vision
    transformer. All tiles must then cut the scene into the same patches, or blending would blur it.
    """
    has_patches = footprint.multiple.bit_count() > 1
    is_plain = not (footprint.remainder or any(footprint.margin) or any(footprint.fixed))
    return footprint.multiple if has_patches and is_plain else 1


@dataclass(frozen=True)
class Plan:
    """The size and the places of the tiles that cover a scene."""

    scene: Grid
    footprint: Footprint
    tile: tuple[int, int]
    """The height and width of the network's input."""
    overlap: int
    """How far the outputs of neighbouring tiles overlap, in the scene's pixels."""
    blend: str
    cell: int = 1
    """The map has one pixel for each square of this many of the network's results."""

    @cached_property
    def grid(self) -> Grid:
        """The outputs' grid."""
        if self.cell > 1:
            width, height = (
                len(range(self._middle(size), size, self.cell))
                for size in (self.scene.width, self.scene.height)
            )
            return replace(self.scene.scaled(self.cell, self.cell), width=width, height=height)
        zoom = self.footprint.zoom
        return self.scene if zoom == 1 else self.scene.scaled(1 / zoom, 1 / zoom)

    def _middle(self, size: int) -> int:
        """Return the middle pixel of the first cell, on an axis of the scene that has this size."""
        return min(self.cell // 2, size - 1)

    @cached_property
    def axes(self) -> tuple[list[Span], list[Span]]:
        """The rows and the columns of tiles, in the outputs' pixels."""
        return self._spans(0, self.scene.height), self._spans(1, self.scene.width)

    def _spans(self, axis: int, size: int) -> list[Span]:
        zoom = self.footprint.zoom
        side = (self.tile[axis] - 2 * self.footprint.margin[axis]) * zoom
        covered = _rounded_up(size, _alignment(self.footprint)) * zoom
        fine = clipped(spans(covered, side, self.overlap * zoom, self.blend), 0, size * zoom)
        thinned = [span.thinned(self.cell, self._middle(size)) for span in fine]
        return [span for span in thinned if len(span.weights)]

    @property
    def count(self) -> int:
        return len(self.axes[0]) * len(self.axes[1])

    def window(self, row: Span, column: Span) -> Window:
        """Return the window of the scene that a tile reads. It may reach beyond the scene."""
        zoom = self.footprint.zoom
        top, left = self.footprint.margin
        height, width = self.tile
        return Window(column.origin // zoom - left, row.origin // zoom - top, width, height)


def plan(
    scene: Scene, footprint: Footprint, settings: PredictionSettings, cell: int, shrink: int
) -> Plan:
    """Choose the tile size and the overlap for a scene.

    `cell` is as in `Plan`. `shrink` divides the tile's side. It is raised when memory has run out.
    """
    cards = [model.card for model in scene.ensemble.models]
    fixed_side = next(filter(None, footprint.fixed), None)
    if fixed_side and settings.tile_size not in (None, *footprint.fixed):
        raise Refusal(
            f"{scene.ensemble.name} takes only tiles of {fixed_side} pixels; leave TILE_SIZE empty."
        )
    model_side = next((card.tile_size for card in cards if card.tile_size), None)
    stated_side = settings.tile_size or model_side
    affordable = int(math.sqrt(_LAYER_VALUES / footprint.peak) // 64 * 64)
    model_overlaps = [card.overlap for card in cards if card.overlap is not None]
    preferred = max(_LEAST_PREFERRED_SIDE, _OVERLAPS_PER_SIDE * max(model_overlaps or [OVERLAP]))
    default_side = max(_LEAST_SIDE, min(preferred, affordable), 4 * (settings.overlap or 0))
    largest = stated_side or default_side
    alignment = _alignment(footprint)
    shrunk = -(-largest // shrink)
    if alignment > 1:
        shrunk = max(shrunk, 2 * alignment)  # Tiles of one patch could not overlap.
    largest_sides = [footprint.fit(shrunk, axis) for axis in (0, 1)]
    output_side = min(
        side - 2 * margin for side, margin in zip(largest_sides, footprint.margin, strict=True)
    )

    overlap = settings.overlap
    if overlap is None:
        if model_overlaps and 2 * max(model_overlaps) <= output_side:
            overlap = max(model_overlaps)
        else:
            overlap = min(OVERLAP, output_side // 4)
    elif shrink > 1:
        overlap = min(overlap, output_side // 2)
    check_overlap(overlap, output_side)
    overlap = min(_rounded_up(overlap, alignment), output_side - alignment)

    def side_along(axis: int, size: int) -> int:
        """Return the tile's side along an axis on which the scene has `size` pixels."""
        border = 2 * footprint.margin[axis]
        if size + border <= largest_sides[axis]:
            return footprint.fit(size + border, axis)
        if stated_side:
            return largest_sides[axis]
        # Make the tiles as small as their number allows, then round up to a multiple of 8.
        even = even_tile(size, largest_sides[axis] - border, overlap) + border
        return min(largest_sides[axis], footprint.fit(_rounded_up(even, 8), axis))

    tile = side_along(0, scene.grid.height), side_along(1, scene.grid.width)
    if footprint.is_square:
        tile = max(tile), max(tile)
    return Plan(scene.grid, footprint, tile, overlap, settings.blend, cell)
