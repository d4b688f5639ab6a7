"""The exact share of each pixel that polygons cover."""

from __future__ import annotations

import numpy as np
import shapely
from rasterio.windows import Window

from ...io.vectors import polygons_of
from ...support.arrays import Floats, Geometries


def coverage(shape: Geometries, window: Window) -> Floats:
    """For a valid shape in pixel coordinates, by Green's theorem.

    The outline is cut at the pixels' borders. Each piece adds its signed height to all pixels on
    its right, and to its own pixel by the share that lies to its right.
    """
    (top, bottom), (left, right) = window.toranges()
    x0, y0, x1, y1 = shape.bounds
    if x0 < left or y0 < top or x1 > right or y1 > bottom:
        shape = shapely.intersection(shape, shapely.box(left, top, right, bottom))
    rings = shapely.get_rings(shapely.orient_polygons(polygons_of(shape)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points -= (left, top)
    joined = ring[:-1] == ring[1:]
    starts, steps = points[:-1][joined], np.diff(points, axis=0)[joined]
    edges, times = [np.arange(len(starts))] * 2, [np.zeros(len(starts)), np.ones(len(starts))]
    for start, step in zip(starts.T, steps.T, strict=True):
        first = np.floor(np.minimum(start, start + step)) + 1
        counts = np.maximum(np.ceil(np.maximum(start, start + step)) - first, 0).astype(int)
        edge = np.repeat(np.arange(len(starts)), counts)
        borders = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
        edges.append(edge)
        times.append((borders - start[edge]) / step[edge])
    edge, time = np.concatenate(edges), np.concatenate(times)
    order = np.lexsort((time, edge))
    edge, time = edge[order], time[order]
    piece = edge[:-1] == edge[1:]
    edge, begin, end = edge[:-1][piece], time[:-1][piece], time[1:][piece]
    x, y = (starts[edge] + steps[edge] * ((begin + end) / 2)[:, None]).T
    heights = steps[edge, 1] * (begin - end)
    column = np.floor(x).clip(0, window.width - 1).astype(int)
    cells = np.floor(y).clip(0, window.height - 1).astype(int) * (window.width + 1) + column
    size, beyond = window.height * (window.width + 1), heights * (x - column)
    changes = np.bincount(cells, heights - beyond, size) + np.bincount(cells + 1, beyond, size)
    shares = changes.reshape(window.height, -1)[:, :-1].cumsum(axis=1)
    return np.where(shares > 1e-9, np.minimum(shares, 1.0), 0.0)
