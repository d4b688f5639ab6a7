"""Place overlapping tiles along the axes of a scene, and blend their results.

A tile is the window that a network sees at once. Its result has a weight at each pixel. A weight is
the product of one factor for each axis, and along each axis the factors of all tiles sum to one, so
blending is a plain sum. This module knows nothing of files or models.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from rasterio.windows import Window

from ..support.arrays import Floats


@dataclass(frozen=True, eq=False)
class Span:
    """The place of a tile along one axis.

    The tile begins at `origin`. Its results are kept from `start` on, with one of the `weights` for
    each pixel.
    """

    origin: int
    start: int
    weights: Floats
    step: int = 1
    offset: int = 0
    """The map's pixel i takes the result at i × `step` + `offset`, where `origin` is counted too."""

    @property
    def stop(self) -> int:
        return self.start + len(self.weights)

    @property
    def kept(self) -> slice:
        """The pixels whose results are kept, as a slice of the tile."""
        first = self.start * self.step + self.offset - self.origin
        return slice(first, first + (len(self.weights) - 1) * self.step + 1, self.step)

    def thinned(self, step: int, offset: int) -> Span:
        """Return the span on a map that takes only every `step`th result, from `offset` on."""
        skipped = (offset - self.start) % step
        start = (self.start + skipped - offset) // step
        return Span(self.origin, start, self.weights[skipped::step], step, offset)


def spans(size: int, tile: int, overlap: int, blend: str) -> list[Span]:
    """Return the tiles that cover an axis of `size` pixels, with their weights.

    The tiles advance by `tile − overlap`, and the last is moved back to end with the axis. The
    blend `average` gives all pixels of a tile the same weight. `feather` gives no weight to the
    outer quarter of the overlap, where a network lacks context, and ramps up from there.
    """
    if size <= tile:
        return [Span(0, 0, np.ones(size, np.float32))]
    origins = [*range(0, size - tile, tile - overlap), size - tile]
    ignored = overlap // 4 if blend == "feather" else 0
    ramp = np.ones(tile)
    if blend == "feather" and overlap:
        ramp = np.clip((np.arange(tile) + 0.5 - ignored) / (overlap - 2 * ignored), 0, 1)
    total = np.zeros(size)
    unscaled = []
    for origin in origins:
        # A tile keeps its full weight towards an end of the axis, where it has no neighbour.
        weights = np.ones(tile)
        start, stop = 0, tile
        if origin != origins[0]:
            weights *= ramp
            start = ignored
        if origin != origins[-1]:
            weights *= ramp[::-1]
            stop = tile - ignored
        total[origin : origin + tile] += weights
        unscaled.append((origin, origin + start, weights[start:stop]))
    return [
        Span(origin, start, (weights / total[start : start + len(weights)]).astype(np.float32))
        for origin, start, weights in unscaled
    ]


def even_tile(size: int, largest: int, overlap: int) -> int:
    """Return the smallest side that covers an axis in as few tiles as the `largest` side would."""
    count = max(1, -(-(size - overlap) // (largest - overlap)))
    return -(-(size + (count - 1) * overlap) // count)


def clipped(axis: Sequence[Span], start: int, stop: int) -> list[Span]:
    """Return the spans that keep pixels between `start` and `stop`, cut to that range."""
    return [
        replace(
            span,
            start=max(span.start, start),
            weights=span.weights[max(0, start - span.start) : stop - span.start],
        )
        for span in axis
        if span.start < stop and span.stop > start
    ]


def weigh(results: Sequence[Floats], row: Span, column: Span) -> Floats:
    """Return a tile's kept region times its weights, with all channels joined in one array."""
    weights = np.outer(row.weights, column.weights)
    ends = np.cumsum([len(result) for result in results])
    weighted = np.empty((ends[-1], *weights.shape), np.float32)
    for result, end in zip(results, ends, strict=True):
        np.multiply(
            result[:, row.kept, column.kept], weights, out=weighted[end - len(result) : end]
        )
    return weighted


def blend(
    rows: Sequence[Span], columns: Sequence[Span], weighted: Iterable[Floats]
) -> Iterator[tuple[Window, Floats]]:
    """Sum weighted tiles, given row by row, and yield each window as soon as it is complete.

    Only the strips that later tiles still add to stay in memory. The tiles are changed in place.
    """
    # These strips overlap the tiles below, by column, and the next tile to the right.
    below: dict[int, Floats] = {}
    right = np.empty(0, np.float32)
    places = product(range(len(rows)), range(len(columns)))
    for (i, j), tile in zip(places, weighted, strict=True):
        top, left = rows[i].start, columns[j].start
        height = (rows[i + 1].start if i + 1 < len(rows) else rows[i].stop) - top
        width = (columns[j + 1].start if j + 1 < len(columns) else columns[j].stop) - left
        if j > 0:
            tile[..., : right.shape[-1]] += right
        tile, right = tile[..., :width], tile[..., width:]
        if i > 0:
            tile[..., : below[j].shape[-2], :] += below[j]
        below[j] = tile[..., height:, :].copy()
        if height and width:
            yield Window(left, top, width, height), tile[..., :height, :]
