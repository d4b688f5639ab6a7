"""A tile is a window that a network sees at once. Its result counts with a weight at each pixel.

Weights are a product of one factor per axis, and along each axis they sum to one, so blending is
a plain sum. Nothing here knows of files or models.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from rasterio.windows import Window

from ..support.arrays import Floats


@dataclass(frozen=True, eq=False)
class Span:
    """A tile along one axis. It begins at `origin`, and counts from `start` with `weights`."""

    origin: int
    start: int
    weights: Floats

    @property
    def stop(self) -> int:
        return self.start + len(self.weights)

    @property
    def kept(self) -> slice:
        """The part of the tile that counts."""
        return slice(self.start - self.origin, self.stop - self.origin)


def spans(size: int, tile: int, overlap: int, blend: str) -> list[Span]:
    """Tiles that advance by `tile − overlap`. The last is moved back to end with the axis.

    `average` weighs all of a tile alike. `feather` gives no weight to the outer quarter of the
    overlap, where a network lacks context, and ramps up from there.
    """
    if size <= tile:
        return [Span(0, 0, np.ones(size, np.float32))]
    origins = [*range(0, size - tile, tile - overlap), size - tile]
    ignored = overlap // 4 if blend == "feather" else 0
    ramp = np.ones(tile)
    if blend == "feather" and overlap:
        ramp = np.clip((np.arange(tile) + 0.5 - ignored) / (overlap - 2 * ignored), 0, 1)
    total, unscaled = np.zeros(size), []
    for origin in origins:
        first, last = origin == origins[0], origin == origins[-1]
        weights = (1 if first else ramp) * (1 if last else ramp[::-1]) * np.ones(tile)
        total[origin : origin + tile] += weights
        unscaled.append((origin, 0 if first else ignored, tile - (0 if last else ignored), weights))
    return [
        Span(origin, origin + a, (weights[a:b] / total[origin + a : origin + b]).astype(np.float32))
        for origin, a, b, weights in unscaled
    ]


def even_tile(size: int, largest: int, overlap: int) -> int:
    """The smallest tile that covers an axis in as few tiles as the `largest` would."""
    count = max(1, -(-(size - overlap) // (largest - overlap)))
    return -(-(size + (count - 1) * overlap) // count)


def clipped(axis: Sequence[Span], start: int, stop: int) -> list[Span]:
    """The spans that count between `start` and `stop`, cut to that range."""
    return [
        Span(s.origin, max(s.start, start), s.weights[max(0, start - s.start) : stop - s.start])
        for s in axis
        if s.start < stop and s.stop > start
    ]


def weigh(results: Sequence[Floats], row: Span, column: Span) -> Floats:
    """The part of a tile that counts, times its weights, with all results' channels in one array."""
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

    Only the strips that later tiles still add to are held. The tiles are changed in place.
    """
    below: dict[int, Floats] = {}
    right = np.empty(0, np.float32)
    places = product(range(len(rows)), range(len(columns)))
    for (i, j), tile in zip(places, weighted, strict=True):
        top, left = rows[i].start, columns[j].start
        height = (rows[i + 1].start if i + 1 < len(rows) else rows[i].stop) - top
        width = (columns[j + 1].start if j + 1 < len(columns) else columns[j].stop) - left
        if j:
            tile[..., : right.shape[-1]] += right
        tile, right = tile[..., :width], tile[..., width:]
        if i:
            tile[..., : below[j].shape[-2], :] += below[j]
        below[j] = tile[..., height:, :].copy()
        if height and width:
            yield Window(left, top, width, height), tile[..., :height, :]
