"""Labels from points and plot polygons, such as field plots, GEDI shots and soundings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import shapely
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ....models.format.card import Target
from ...io.fingerprints import short_hash
from ...io.rasters.grid import Grid, overlap
from ...io.tables.points import read_points
from ...io.tables.table import Table
from ...io.vectors import FeatureIndex, covered, with_crs
from ...support.arrays import Floats, Geometries, Integers
from ...support.feedback import Feedback
from .samples import Samples, SceneLabels
from .settings import LabelSettings

_LINE, _POLYGON = 1, 2
"""The dimensions that shapely gives these geometries. A point has 0, and no geometry has -1."""

_LARGE_PLOT_PIXELS = 1 << 16
"""A plot whose bounding box has more pixels than this is rasterised only inside the window."""


def read_features(settings: LabelSettings, grids: Sequence[Grid]) -> Table:
    """Read the points or plots. If they state no CRS, the `grids` of the scenes help to find it."""
    features = read_points(settings.points or "", settings.field, settings.points_crs)
    return with_crs(features, grids, "give their CRS as POINTS_CRS")


def hash_of(values: Floats, geometries: Geometries | None = None) -> str:
    """Return a hash of a field's known values, whatever their order.

    Other features may have just as many of each class. So classes are hashed by their `geometries`.
    """
    if geometries is not None:
        values = values * 0 + np.nan_to_num(shapely.bounds(geometries)).sum(axis=1)
    return short_hash(np.sort(values[~np.isnan(values)]).astype(np.float32).data)


class FeatureLabels:
    """The `Truth` in a layer of points or plots, with one field for each target."""

    def __init__(
        self, features: Table, fields: Sequence[str], values: Floats, are_classes: bool = False
    ) -> None:
        """`values` holds the numbers in these fields, as (field, feature)."""
        self._index = FeatureIndex(features)
        self.files = [features.source]
        self.name = features.name
        self.targets = [Target(features.field(name)) for name in fields]
        self._values = values
        self._geometries = features.geometries
        self._are_classes = are_classes
        dimensions = shapely.get_dimensions(features.geometries)
        if (dimensions == _LINE).any():
            raise Refusal(f"{features.name} has lines; give points or polygons.")
        self._has_geometry = (dimensions >= 0) & ~shapely.is_empty(features.geometries)
        self._is_usable = self._has_geometry & ~np.isnan(self._values).all(axis=0)
        # These two are filled in as the scenes are read.
        self._is_inside = np.zeros(len(dimensions), bool)
        self._shares_a_pixel = np.zeros(len(dimensions), bool)

    @contextmanager
    def on(self, scene: int, grid: Grid) -> Iterator[SceneLabels]:
        """Yield a function that returns the labels in any window of this grid."""
        feature_of_shape, shapes = self._index.near(grid)
        shapes[~self._is_usable[feature_of_shape]] = None
        is_plot = shapely.get_dimensions(shapes) == _POLYGON
        shapes[is_plot] = shapely.make_valid(shapes[is_plot])
        tree = shapely.STRtree(shapes)

        def samples(window: Window) -> Samples | None:
            (top, bottom), (left, right) = window.toranges()
            nearby = np.sort(tree.query(shapely.box(left, top, right, bottom)))
            on_grid = overlap(window, grid.window)
            rows, columns, shape_indexes = _labelled_pixels(shapes, nearby, is_plot, on_grid)
            features = feature_of_shape[shape_indexes]
            if not len(features):
                return None
            self._is_inside[features] = True
            _, first_in_pixel = np.unique(rows * grid.width + columns, return_index=True)
            self._shares_a_pixel[np.delete(features, first_in_pixel)] = True
            # All the labels of a feature have one place: the middle of its centroid's pixel.
            distinct, inverse = np.unique(shape_indexes, return_inverse=True)
            centroids = shapely.get_coordinates(shapely.centroid(shapes[distinct]))[inverse].T
            places = np.floor(centroids) + 0.5 - [[left], [top]]
            return Samples(
                rows - top, columns - left, self._values[:, features], places, self._are_classes
            )

        yield samples

    def side_on(self, scene: int, grid: Grid) -> float | None:
        """Return the side of a square with the plots' median area, in pixels. A point has none."""
        features, shapes = self._index.near(grid)
        areas = shapely.area(shapes[self._is_usable[features]])
        return float(np.sqrt(np.median(areas))) if len(areas) else None

    def hashes(self) -> list[str]:
        """Return a hash of each field's values. The features cannot be located from it."""
        return [
            hash_of(values, self._geometries if self._are_classes else None)
            for values in self._values
        ]

    def summarise(self, feedback: Feedback) -> None:
        """Log how many features are used, and how many have each kind of problem."""
        counts = {
            "without a geometry": (~self._has_geometry).sum(),
            "without a value": (self._has_geometry & ~self._is_usable).sum(),
            "outside the scenes": (self._is_usable & ~self._is_inside).sum(),
            "in the same pixel as another": self._shares_a_pixel.sum(),
        }
        used = f"{self._is_inside.sum()} of {len(self._is_inside)} features are used"
        problems = [f"{count} {problem}" for problem, count in counts.items() if count]
        feedback.info(f"{self.name}: {'; '.join([used, *problems])}.")


def _labelled_pixels(
    shapes: Geometries, nearby: Integers, is_plot: Geometries, window: Window
) -> tuple[Integers, Integers, Integers]:
    """Return the row, the column and the shape's index of each label in the window.

    `shapes` are in pixel coordinates, and only those with the indexes `nearby` are looked at.
    A plot labels the pixels whose centre it holds or, if it holds none, the pixel that it lies in.
    """
    points = nearby[~is_plot[nearby]]
    coordinates, point_index = shapely.get_coordinates(shapes[points], return_index=True)
    labelled = [np.c_[np.floor(coordinates[:, ::-1]), points[point_index]]]
    for plot in nearby[is_plot[nearby]]:
        (left, top), (right, bottom) = np.reshape(shapes[plot].bounds, (2, 2)) // 1
        box = Window(int(left), int(top), int(right - left) + 1, int(bottom - top) + 1)
        searched = box if box.width * box.height <= _LARGE_PLOT_PIXELS else overlap(box, window)
        if searched is None:
            continue
        corner = searched.row_off, searched.col_off
        pixels = np.argwhere(covered(shapes[[plot]], searched)) + corner
        if not len(pixels) and searched == box:
            inner_point = shapely.point_on_surface(shapes[plot])
            pixels = np.floor(shapely.get_coordinates(inner_point)[:, ::-1])
        labelled.append(np.c_[pixels, np.full(len(pixels), plot)])
    rows, columns, indexes = np.concatenate(labelled).astype(np.int64).T
    (top, bottom), (left, right) = window.toranges()
    inside = (rows >= top) & (rows < bottom) & (columns >= left) & (columns < right)
    return rows[inside], columns[inside], indexes[inside]
