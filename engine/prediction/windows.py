"""Predict any window of the outputs, with the same values that a run on the whole scene gives.

Reading, inference and the making of layers each run on all cores, and only a few tiles for each core
are in memory. The tiles are blended in their order, so the threads do not change the result.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
from rasterio.windows import Window

from ...models.errors import RunFailure
from ...models.graphs.sessions import Tensors
from ...models.graphs.tensors import PREDICTORS
from ..backends.runtime import IN_FLOAT32, Runtime
from ..families.family import BandGroup, Bands
from ..io.rasters.chunks import CHUNK, ChunkGatherer, split_from_corner
from ..io.rasters.grid import overlap
from ..support.arrays import Floats, Mask
from ..support.threads import Pipeline, cores, threads_for
from .plan import Plan
from .scene import Scene
from .tile_outputs import TileOutputs
from .tiling import Span, blend, clipped, weigh

_HELD_VALUES = 48 << 20
"""The most values that the results of a row of tiles may keep waiting for the next row."""

_LIGHT_NETWORK = 3e5
"""Below this many operations a pixel, running some tiles twice costs less than decoding twice."""

_SAMPLED_PIXELS = 50_000
"""About this many of the scene's pixels are kept, to compare them with the training range."""

_FEWEST_PANEL_CHUNKS = 4
"""The narrowest panels are this many chunks wide."""

_FEW_BANDS = 16
"""Layers with up to this many bands in all can be held for a whole tile."""

_UNPACKED_VALUES = 64 << 20
"""The most values that the threads which make layers of whole chunks may hold together."""

Area = Callable[[Window], Mask]
"""A function that takes a window of the outputs, and returns which of its pixels are wanted."""

Piece = tuple[Window, list[Bands]]
"""A window of the outputs, and some of the layers' bands in it."""


@dataclass
class Tally:
    """Counts and samples that are collected during a prediction, for the log and its warnings."""

    tiles: Counter[str] = field(default_factory=Counter)
    """The number of tiles that have gone through the network in each precision."""
    patched_shares: list[float] = field(default_factory=list)
    """For each int8 tile that had outliers, the share of its area that was redone in float32."""
    sampled_predictors: list[Floats] = field(default_factory=list)
    """An even sample of the predicted pixels' predictors, as arrays of (band, pixel)."""


@dataclass
class _Tile:
    """A tile on its way from reading, through the network, to blending."""

    row: Span
    column: Span
    valid: Mask | None = None
    """Which pixels of the tile's kept region are wanted and can be predicted. None if none are."""
    fed: Floats | None = None
    """The network's input. It is None if the tile is skipped, and again after inference."""
    measures: Sequence[Floats] = ()
    """The results that come from the predictors alone, such as their dissimilarity."""
    sample: Floats | None = None
    """The tile's share of `Tally.sampled_predictors`."""
    weighted: Floats | None = None
    """The results in the tile's kept region, multiplied by the blending weights."""
    in_float32: float = 0
    """The share of an int8 tile that ran in float32."""


class WindowPredictor:
    """Reads the tiles that cover a window, runs the network on them, and blends the results."""

    def __init__(
        self,
        scene: Scene,
        plan: Plan,
        runtime: Runtime,
        outputs: TileOutputs,
        area: Area | None,
        tally: Tally,
    ) -> None:
        self._scene = scene
        self._plan = plan
        self._runtime = runtime
        self._outputs = outputs
        self._area = area
        self._tally = tally
        self._gathers_chunks = outputs.bands > max(outputs.channels, _FEW_BANDS)
        """Whether pixels wait for the rest of their chunk before they become layers, not after."""
        scene_pixels = scene.grid.width * scene.grid.height
        self._sample_step = 1 + int(math.sqrt(scene_pixels / _SAMPLED_PIXELS))

    def panels(self, window: Window) -> Iterator[Window]:
        """Split a window into panels of its full height, narrow enough to limit the memory used."""
        plan = self._plan
        # Each column of a panel holds the overlap with the next row of tiles, and a chunk's
        # height of whatever waits for the rest of its chunk.
        waiting = self._outputs.channels if self._gathers_chunks else self._outputs.bands
        overlap_values = max(1, plan.overlap * plan.footprint.zoom) * self._outputs.channels
        width = _HELD_VALUES // (overlap_values + CHUNK * waiting)
        raster = self._scene.raster
        enlargement = raster.grid.width / self._scene.grid.width
        heights = math.ceil(plan.tile[0] * enlargement)
        held_columns = min(own.hold_rows(heights) for own in self._scene.dates)
        if held_columns < raster.grid.width and plan.footprint.flops < _LIGHT_NETWORK:
            width = min(width, held_columns * plan.grid.width // raster.grid.width)
        chunks = max(_FEWEST_PANEL_CHUNKS, width // CHUNK)
        return split_from_corner(window, chunks * CHUNK, window.height)

    def predict(self, panel: Window, pipeline: Pipeline) -> Iterator[Piece]:
        """Predict a panel, and yield its layers piece by piece."""
        (top, bottom), (left, right) = panel.toranges()
        rows = clipped(self._plan.axes[0], top, bottom)
        columns = clipped(self._plan.axes[1], left, right)
        tile_bytes = 4 * math.prod(self._plan.tile) * self._scene.source.count
        readers = threads_for(2 * tile_bytes)
        lead = readers + self._runtime.batch - 1
        tiles = pipeline.map(self._read, product(rows, columns), readers, lead)
        inferred = pipeline.map(self._infer, self._batches(tiles), self._runtime.workers)
        weighted = (self._take_weighted(tile) for batch in inferred for tile in batch)
        pieces = blend(rows, columns, weighted)
        helpers = cores()
        groups = self._outputs.groups
        if self._gathers_chunks:
            # Whole chunks are written at once, so only a few groups of bands are ever in memory.
            gatherer = ChunkGatherer(panel)
            pieces = (chunk for piece in pieces for chunk in gatherer.add(*piece))
            group_values = CHUNK**2 * self._outputs.bands // len(groups)
            helpers = max(1, min(helpers, _UNPACKED_VALUES // group_values))
        steps = ((window, blended, group) for window, blended in pieces for group in groups)
        return pipeline.map(self._unpack, steps, helpers)

    def _unpack(self, step: tuple[Window, Floats, BandGroup]) -> Piece:
        window, blended, group = step
        return window, self._outputs.unpack(blended, group)

    def _take_weighted(self, tile: _Tile) -> Floats:
        """Count a tile in the tally, and return its weighted results. A skipped tile gives NaN."""
        if tile.weighted is not None and tile.sample is not None:
            self._tally.sampled_predictors.append(tile.sample)
            precision = "float32" if tile.in_float32 == 1 else self._runtime.precision
            self._tally.tiles[precision] += 1
            if 0 < tile.in_float32 < 1:
                self._tally.patched_shares.append(tile.in_float32)
            return tile.weighted
        shape = self._outputs.channels, len(tile.row.weights), len(tile.column.weights)
        return np.full(shape, np.nan, np.float32)

    def _read(self, place: tuple[Span, Span]) -> _Tile:
        """Return the tile in this row and column, with its input if it has pixels to predict."""
        tile = _Tile(*place)
        if (wanted := self._wanted_pixels(tile)).any():
            window = overlap(self._plan.window(*place), self._scene.grid.window)
            self._prepare(tile, self._scene.source.read(window), window, wanted)
        return tile

    def _wanted_pixels(self, tile: _Tile) -> Mask:
        """Return which pixels of a tile's kept region the job asks for."""
        height, width = len(tile.row.weights), len(tile.column.weights)
        if self._area is None:
            return np.ones((height, width), bool)
        return self._area(Window(tile.column.start, tile.row.start, width, height))

    def _prepare(self, tile: _Tile, values: Floats, window: Window, wanted: Mask) -> None:
        """Give a tile its input, and sample its predictors, if it has any pixel to predict.

        `values` are the predictors in `window`, which is where the tile lies within the scene.
        """
        zoom = self._plan.footprint.zoom
        valid = self._scene.valid(values)
        enlarged = valid if zoom == 1 else valid.repeat(zoom, 0).repeat(zoom, 1)
        in_rows = replace(tile.row, origin=window.row_off * zoom).kept
        in_columns = replace(tile.column, origin=window.col_off * zoom).kept
        to_predict = wanted & enlarged[in_rows, in_columns]
        if to_predict.any():
            tile.valid = to_predict
            tile.fed = self._scene.feed(values, window, self._plan.window(tile.row, tile.column))
            tile.measures = self._outputs.measures(tile.fed)
            # The sample takes the scene's rows and columns that are multiples of the step.
            step = self._sample_step
            rows = slice(-window.row_off % step, None, step)
            columns = slice(-window.col_off % step, None, step)
            tile.sample = values[:, rows, columns][:, valid[rows, columns]]

    def _batches(self, tiles: Iterator[_Tile]) -> Iterator[list[_Tile]]:
        """Group the tiles into batches, in their order. Skipped tiles do not fill a batch."""
        batch: list[_Tile] = []
        for tile in tiles:
            batch.append(tile)
            if sum(tile.fed is not None for tile in batch) in (0, self._runtime.batch):
                yield batch
                batch = []
        if batch:
            yield batch

    def _run(self, predictors: Floats) -> Tensors:
        """Run the network. It has run on small tiles before, so a failure may be due to the size."""
        try:
            return self._runtime.run({PREDICTORS: predictors})
        except RunFailure as error:
            if all(self._plan.footprint.fixed):
                raise
            height, width = self._plan.tile
            cause = f"{error.cause} on a tile of {width} × {height} pixels"
            remedy = f"set TILE_SIZE to the size that it was trained on, or {error.remedy}"
            raise RunFailure(self._scene.ensemble.name, cause, remedy) from error

    def _infer(self, batch: list[_Tile]) -> list[_Tile]:
        """Run the network on a batch, and give each tile its weighted results.

        Pixels that are not wanted or not valid become NaN here, and stay NaN through the blending.
        """
        to_run = [
            (tile, tile.fed, tile.valid)
            for tile in batch
            if tile.fed is not None and tile.valid is not None
        ]
        if not to_run:
            return batch
        inputs = [values for _, values, _ in to_run]
        while len(inputs) < self._runtime.batch:  # A short batch is filled up with its last tile.
            inputs.append(inputs[-1])
        results = self._run(np.stack(inputs) if len(inputs) > 1 else inputs[0][None])
        for index, (tile, _, valid) in enumerate(to_run):
            outputs = {name: results[name][index] for name in self._plan.footprint.channels}
            parts = [*self._outputs.blended_outputs(outputs), *tile.measures]
            tile.weighted = weigh(parts, tile.row, tile.column)
            tile.fed = None
            tile.in_float32 = results.get(IN_FLOAT32, 0)
            if not valid.all():
                np.copyto(tile.weighted, np.nan, where=~valid)
            self._outputs.check(tile.weighted)
        return batch
