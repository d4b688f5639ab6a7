"""Labels from points and plot polygons, such as field plots, GEDI shots and soundings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import shapely
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ....models.format.card import Target
from ...io.rasters.grid import Grid, overlap
from ...io.vectors import covered, in_pixels, read_features
from ...support.arrays import Geometries, Integers
from ...support.feedback import Feedback
from .samples import Samples, SceneLabels
from .settings import LabelSettings


class FeatureLabels:
    def __init__(self, settings: LabelSettings) -> None:
        self._features = features = read_features(settings.points or "")
        self.files, self.name = [features.source], features.name
        self.targets = [Target(features.field(name)) for name in settings.field]
        self._values = np.array([features.numbers(name) for name in settings.field])
        dimensions = shapely.get_dimensions(features.geometries)
        if (dimensions == 1).any():
            raise Refusal(f"{features.name} has lines; give points or polygons.")
        self._placed = (dimensions >= 0) & ~shapely.is_empty(features.geometries)
        self._usable = self._placed & ~np.isnan(self._values).all(axis=0)
        self._inside = np.zeros(len(dimensions), bool)
        self._sharing = np.zeros(len(dimensions), bool)

    @contextmanager
    def on(self, scene: int, grid: Grid) -> Iterator[SceneLabels]:
        shapes: Geometries = np.where(self._usable, in_pixels(self._features, grid), None)
        is_plot = shapely.get_dimensions(shapes) == 2
        shapes[is_plot] = shapely.make_valid(shapes[is_plot])
        tree = shapely.STRtree(shapes)

        def samples(window: Window) -> Samples | None:
            (top, bottom), (left, right) = window.toranges()
            near = np.sort(tree.query(shapely.box(left, top, right, bottom)))
            rows, columns, owners = _pixels(shapes, near, is_plot, overlap(window, grid.window))
            if not len(owners):
                return None
            self._inside[owners] = True
            _, first = np.unique(rows * grid.width + columns, return_index=True)
            self._sharing[np.delete(owners, first)] = True
            distinct, which = np.unique(owners, return_inverse=True)
            centres = shapely.get_coordinates(shapely.centroid(shapes[distinct]))[which].T
            places = np.floor(centres) + 0.5 - [[left], [top]]
            return Samples(rows - top, columns - left, self._values[:, owners], places)

        yield samples

    def summarise(self, feedback: Feedback) -> None:
        counts = {
            "without a geometry": (~self._placed).sum(),
            "without a value": (self._placed & ~self._usable).sum(),
            "outside the scenes": (self._usable & ~self._inside).sum(),
            "in the same pixel as another": self._sharing.sum(),
        }
        feedback.info(
            f"{self.name}: {self._inside.sum()} of {len(self._inside)} features are used"
            f"{''.join(f'; {count} {what}' for what, count in counts.items() if count)}."
        )


def _pixels(
    shapes: Geometries, near: Integers, is_plot: Geometries, window: Window
) -> tuple[Integers, Integers, Integers]:
    """The rows and columns that the `near` features label in the window, and whose each is.

    A plot labels the pixels whose centre it holds or, if it holds none, the pixel that it lies in.
    """
    points, index = shapely.get_coordinates(shapes[near[~is_plot[near]]], return_index=True)
    found = [np.c_[np.floor(points[:, ::-1]), near[~is_plot[near]][index]]]
    for plot in near[is_plot[near]]:
        (left, top), (right, bottom) = np.reshape(shapes[plot].bounds, (2, 2)) // 1
        box = Window(int(left), int(top), int(right - left) + 1, int(bottom - top) + 1)
        part = box if box.width * box.height <= 1 << 16 else overlap(box, window)
        if part is None:
            continue
        cells = np.argwhere(covered(shapes[[plot]], part)) + (part.row_off, part.col_off)  # noqa: RUF005
        if not len(cells) and part == box:
            cells = np.floor(
                shapely.get_coordinates(shapely.point_on_surface(shapes[plot]))[:, ::-1]
            )
        found.append(np.c_[cells, np.full(len(cells), plot)])
    rows, columns, owners = np.concatenate(found).astype(np.int64).T
    (top, bottom), (left, right) = window.toranges()
    inside = (rows >= top) & (rows < bottom) & (columns >= left) & (columns < right)
    return rows[inside], columns[inside], owners[inside]
