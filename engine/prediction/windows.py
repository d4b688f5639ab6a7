"""Predict any window of the outputs, with the values that a full run gives there.

Reading, inference and blending run beside each other, and only a few tiles are in memory.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from rasterio.windows import Window, union

from ...models.graphs.tensors import PREDICTORS
from ..backends.runtime import IN_FLOAT32, Runtime
from ..io.rasters.grid import overlap, split, within
from ..io.rasters.writing import CHUNK
from ..support.arrays import Floats, Mask
from ..support.threads import Pipeline
from .plan import Plan
from .scene import Scene
from .tile_outputs import TileOutputs
from .tiling import Span, blend, clipped, weigh

_HELD_VALUES = 48 << 20
"""The most values that are held for a row of tiles, read or waiting for the next row."""

_SEEN_PIXELS = 50_000

Area = Callable[[Window], Mask]
"""Which pixels of a window of the outputs are wanted."""


@dataclass
class Tally:
    tiles: Counter[str] = field(default_factory=Counter)
    """How many have gone through the network, by their precision."""
    patched: list[float] = field(default_factory=list)
    """Of each int8 tile that had outliers, the share of its ground that was redone in float32."""
    seen: list[Floats] = field(default_factory=list)
    """An even sample of the predicted pixels' predictors, as arrays of (band, pixel)."""


@dataclass
class _Tile:
    row: Span
    column: Span
    valid: Mask | None = None
    """Over the part that counts. None if nothing there is wanted."""
    fed: Floats | None = None
    weighted: Floats | None = None
    in_float32: float = 0
    """The share of an int8 tile that ran in float32."""


class WindowPredictor:
    def __init__(
        self,
        scene: Scene,
        plan: Plan,
        runtime: Runtime,
        outputs: TileOutputs,
        area: Area | None,
        tally: Tally,
    ) -> None:
        self._scene, self._plan, self._runtime = scene, plan, runtime
        self._outputs, self._area, self._tally = outputs, area, tally
        self._channels = sum(plan.footprint.channels.values())
        self._stride = 1 + int(math.sqrt(scene.grid.width * scene.grid.height / _SEEN_PIXELS))

    def panels(self, window: Window) -> Iterator[Window]:
        """The window in full-height panels, each so narrow that memory stays bounded."""
        plan = self._plan
        rows = max(1, plan.overlap * plan.footprint.zoom) * self._channels
        width = _HELD_VALUES // (rows + CHUNK * self._outputs.bands)
        raster = self._scene.raster
        if not raster.is_striped and raster.cached_columns < raster.grid.width:
            width = min(width, raster.cached_columns * plan.grid.width // raster.grid.width)
        return split(window, max(4, width // CHUNK) * CHUNK, plan.grid.height)

    def predict(
        self, panel: Window, pipeline: Pipeline
    ) -> Iterator[tuple[Window, dict[str, Floats]]]:
        """The panel's layers, piece by piece."""
        (top, bottom), (left, right) = panel.toranges()
        rows = clipped(self._plan.axes[0], top, bottom)
        columns = clipped(self._plan.axes[1], left, right)
        batches = pipeline.ahead(self._batches(self._read(rows, columns)))
        inferred = pipeline.map(self._infer, batches, self._runtime.workers)
        weighted = (self._weighted(tile) for batch in inferred for tile in batch)
        pieces = blend(rows, columns, weighted)
        return pipeline.map(self._finish, pieces, self._runtime.helpers)

    def _finish(self, piece: tuple[Window, Floats]) -> tuple[Window, dict[str, Floats]]:
        return piece[0], self._outputs.unpack(piece[1])

    def _weighted(self, tile: _Tile) -> Floats:
        if tile.weighted is not None:
            self._tally.tiles["float32" if tile.in_float32 == 1 else self._runtime.precision] += 1
            if 0 < tile.in_float32 < 1:
                self._tally.patched.append(tile.in_float32)
            return tile.weighted
        shape = self._outputs.channels, len(tile.row.weights), len(tile.column.weights)
        return np.full(shape, np.nan, np.float32)

    def _read(self, rows: Sequence[Span], columns: Sequence[Span]) -> Iterator[_Tile]:
        """A file in strips is read several tiles at a time, because each read decodes whole rows."""
        plan, scene = self._plan, self._scene
        values_per_tile = math.prod(plan.tile) * scene.source.count
        run = max(1, _HELD_VALUES // values_per_tile) if scene.raster.is_striped else 1
        for row in rows:
            for first in range(0, len(columns), run):
                tiles = [_Tile(row, column) for column in columns[first : first + run]]
                wanted = {id(tile): self._wanted(tile) for tile in tiles}
                windows = {
                    id(tile): overlap(plan.window(row, tile.column), scene.grid.window)
                    for tile in tiles
                    if wanted[id(tile)].any()
                }
                if windows:
                    whole = union(*windows.values())
                    values = scene.source.read(whole)
                for tile in tiles:
                    if window := windows.get(id(tile)):
                        self._prepare(tile, values[within(window, whole)], window, wanted[id(tile)])
                    yield tile

    def _wanted(self, tile: _Tile) -> Mask:
        height, width = len(tile.row.weights), len(tile.column.weights)
        if self._area is None:
            return np.ones((height, width), bool)
        return self._area(Window(tile.column.start, tile.row.start, width, height))

    def _prepare(self, tile: _Tile, values: Floats, window: Window, wanted: Mask) -> None:
        zoom, valid = self._plan.footprint.zoom, self._scene.valid(values)
        enlarged = valid if zoom == 1 else valid.repeat(zoom, 0).repeat(zoom, 1)
        top, left = (
            tile.row.start - window.row_off * zoom,
            tile.column.start - window.col_off * zoom,
        )
        kept = wanted & enlarged[top : top + wanted.shape[0], left : left + wanted.shape[1]]
        if kept.any():
            tile.valid = kept
            tile.fed = self._scene.feed(values, window, self._plan.window(tile.row, tile.column))
            step = self._stride
            rows, columns = (slice(-edge % step, None, step) for edge in window.flatten()[1::-1])
            self._tally.seen.append(values[:, rows, columns][:, valid[rows, columns]])

    def _batches(self, tiles: Iterator[_Tile]) -> Iterator[list[_Tile]]:
        batch: list[_Tile] = []
        for tile in tiles:
            batch.append(tile)
            if sum(tile.fed is not None for tile in batch) in (0, self._runtime.batch):
                yield batch
                batch = []
        if batch:
            yield batch

    def _infer(self, batch: list[_Tile]) -> list[_Tile]:
        """Pixels that are not wanted become NaN here, and stay so through the blend."""
        work = [(t, t.fed, t.valid) for t in batch if t.fed is not None and t.valid is not None]
        if not work:
            return batch
        fed = [values for _, values, _ in work]
        fed += fed[-1:] * (self._runtime.batch - len(fed))
        results = self._runtime.run({PREDICTORS: np.stack(fed) if len(fed) > 1 else fed[0][None]})
        for index, (tile, values, valid) in enumerate(work):
            own = {name: results[name][index] for name in self._plan.footprint.channels}
            tile.weighted = weigh(self._outputs.parts(own, values), tile.row, tile.column)
            tile.fed, tile.in_float32 = None, results.get(IN_FLOAT32, 0)
            if not valid.all():
                np.copyto(tile.weighted, np.nan, where=~valid)
            self._outputs.check(tile.weighted)
        return batch
