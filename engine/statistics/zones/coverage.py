"""Calculate the exact share of each pixel that polygons cover."""

from __future__ import annotations

import numpy as np
import shapely
from rasterio.windows import Window

from ...io.vectors import polygons_of
from ...support.arrays import Floats, Geometries, Integers

_LEAST_SHARE = 1e-9
"""A share up to this size is a rounding error, and counts as zero."""


def _edges(shape: Geometries, left: float, top: float) -> tuple[Floats, Floats]:
    """Return the start of each edge of the outline, and the vector from its start to its end.

    Both have the shape (edge, x and y). The starts are relative to the corner (left, top).
    """
    rings = shapely.get_rings(shapely.orient_polygons(polygons_of(shape)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points -= (left, top)
    same_ring = ring[:-1] == ring[1:]
    return points[:-1][same_ring], np.diff(points, axis=0)[same_ring]


def _cut_at_borders(starts: Floats, vectors: Floats) -> tuple[Integers, Floats, Floats]:
    """Cut edges at the borders of the pixels, into segments that each lie in one pixel.

    Return each segment's edge, and the fractions of that edge at which it begins and ends.
    """
    all_edges = np.arange(len(starts))
    # Each cut is listed as an edge and a fraction of it. The two ends of an edge count as cuts.
    edges = [all_edges, all_edges]
    fractions = [np.zeros(len(starts)), np.ones(len(starts))]
    for start, length in zip(starts.T, vectors.T, strict=True):  # First along x, then along y.
        first_border = np.floor(np.minimum(start, start + length)) + 1
        end_border = np.ceil(np.maximum(start, start + length))
        crossings = np.maximum(end_border - first_border, 0).astype(int)
        edge = np.repeat(all_edges, crossings)
        earlier_crossings = np.cumsum(crossings) - crossings
        borders = first_border[edge] + np.arange(len(edge)) - earlier_crossings[edge]
        edges.append(edge)
        fractions.append((borders - start[edge]) / length[edge])
    edge, fraction = np.concatenate(edges), np.concatenate(fractions)
    order = np.lexsort((fraction, edge))
    edge, fraction = edge[order], fraction[order]
    same_edge = edge[:-1] == edge[1:]
    return edge[:-1][same_edge], fraction[:-1][same_edge], fraction[1:][same_edge]


def coverage(shape: Geometries, window: Window) -> Floats:
    """Return the share of each pixel in a window that a valid shape in pixel coordinates covers.

    The method follows from Green's theorem. The outline is cut into segments at the pixels'
    borders. Each segment adds its signed height to all pixels on its right. To its own pixel, it
    adds that height times the share of the pixel's width that lies to its right.
    """
    (top, bottom), (left, right) = window.toranges()
    x0, y0, x1, y1 = shape.bounds
    if x0 < left or y0 < top or x1 > right or y1 > bottom:
        shape = shapely.intersection(shape, shapely.box(left, top, right, bottom))
    starts, vectors = _edges(shape, left, top)
    edge, begin, end = _cut_at_borders(starts, vectors)
    x, y = (starts[edge] + vectors[edge] * ((begin + end) / 2)[:, None]).T  # The midpoints.
    heights = vectors[edge, 1] * (begin - end)

    # `changes` holds the change in coverage from one pixel to the next, with one spare column.
    column = np.floor(x).clip(0, window.width - 1).astype(int)
    row = np.floor(y).clip(0, window.height - 1).astype(int)
    index = row * (window.width + 1) + column
    size = window.height * (window.width + 1)
    for_next = heights * (x - column)
    changes = np.bincount(index, heights - for_next, size) + np.bincount(index + 1, for_next, size)
    shares = changes.reshape(window.height, -1)[:, :-1].cumsum(axis=1)
    return np.where(shares > _LEAST_SHARE, np.minimum(shares, 1.0), 0.0)
