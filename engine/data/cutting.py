"""Cut the labelled parts out of a scene, with some context around them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from ..io.rasters.grid import Grid, grown, overlap, relative, split, within
from ..io.rasters.pixel_sizes import TOLERANCE, PixelSize
from ..io.rasters.reading import BandSource
from ..support.arrays import Floats, Mask
from .labels.samples import Samples
from .pairing import Located

CONTEXT = 32
"""How many pixels around its labels a chip holds."""

# A scene is read in squares. They are smaller where it has many bands.
_SQUARE_SIDE, _SMALL_SQUARE_SIDE = 448, 192
_MANY_BANDS = 32

_EQUAL_AREA = CRS.from_epsg(6933)


@dataclass(frozen=True)
class SceneReading:
    """Which bands of the scenes are read, and at which pixel size."""

    band_names: Sequence[str | None]
    band_numbers: Sequence[int] | None
    """The bands that the user has chosen. Without them, bands are matched by name or by order."""
    owner: str
    """The scene or the model that the band names come from, for messages."""
    pixel_size: PixelSize | None
    tolerance: float = TOLERANCE
    """A scene is resampled if its pixel size differs by more than this share."""
    enough_labels: float = math.inf
    """Reading stops at about this many labelled pixels."""
    cell: int = 1
    """The side of the map's pixels, in the pixels that are read. `cells.py` says why."""
    coded: Sequence[int] = ()
    """The positions of the bands that hold categories."""


def shuffled_cores(
    reading: SceneReading, grid: Grid, generator: np.random.Generator
) -> list[Window]:
    """Split a scene into squares, in an order that covers it evenly if reading stops early.

    Whole rows of squares stay together, because that suits files that are stored in strips.
    """
    side = _SQUARE_SIDE if len(reading.band_names) <= _MANY_BANDS else _SMALL_SQUARE_SIDE
    cores = list(split(grid.window, side, side))
    rank_of_row = generator.permutation(math.ceil(grid.height / side))
    cores.sort(key=lambda core: rank_of_row[core.row_off // side])
    if reading.enough_labels < math.inf:  # Only a few squares will be taken.
        return [cores[index] for index in generator.permutation(len(cores))]
    return cores


@dataclass(frozen=True)
class Cut:
    """A chip's pixels, and where they lie in the scene."""

    window: Window
    core: Window
    is_core_label: Mask
    arrays: dict[str, Floats]
    """The `predictors`, `labels` and `places`, each as (row, column, …)."""


def cut_chip(source: BandSource, core: Window, window: Window, samples: Samples) -> Cut | None:
    """Cut a chip around the labels in `core`, if any is usable. `window` is that with its context."""
    labels = samples.as_array(window.height, window.width)
    places = np.zeros((2, window.height, window.width), np.float32)
    places[:, samples.rows, samples.columns] = samples.places
    rows, columns = np.nonzero(~np.isnan(labels[within(core, window)]).all(axis=0))
    if not len(rows):
        return None

    # The chip keeps only the box around the labels, and the context of that box.
    left, top = core.col_off + int(columns.min()), core.row_off + int(rows.min())
    labelled = Window(left, top, int(np.ptp(columns)) + 1, int(np.ptp(rows)) + 1)
    kept: Window = overlap(grown(labelled, CONTEXT), window)
    predictors = source.read(kept)
    labels = labels[within(kept, window)]
    places = places[within(kept, window)]
    corner = relative(kept, window)
    places -= np.reshape([corner.col_off, corner.row_off], (2, 1, 1))

    labels[:, np.isnan(predictors).all(axis=0)] = np.nan
    is_core_label = np.zeros(labels.shape[1:], bool)
    is_core_label[within(labelled, kept)] = True
    is_core_label &= ~np.isnan(labels).all(axis=0)
    if not is_core_label.any():
        return None

    channels_first = {"predictors": predictors, "labels": labels, "places": places}
    arrays = {
        name: np.ascontiguousarray(np.moveaxis(array, 0, -1))
        for name, array in channels_first.items()
    }
    return Cut(kept, labelled, is_core_label, arrays)


def shared_transform(scenes: Sequence[Located], grid: Grid, window: Window) -> Affine:
    """Return a window's transform to the scenes' CRS, or to an equal-area one if they differ."""
    if not grid.crs or all(scene.grid.crs in (grid.crs, None) for scene in scenes):
        return grid.transform @ Affine.translation(window.col_off, window.row_off)
    world = Grid(1, 1, Affine.identity(), _EQUAL_AREA)
    # Three points fix the transform: the corner, one pixel to its right, and one below it.
    columns = window.col_off + np.array([0.0, 1, 0])
    rows = window.row_off + np.array([0.0, 0, 1])
    x, y = grid.pixels_in(world, columns, rows)
    return Affine(x[1] - x[0], x[2] - x[0], x[0], y[1] - y[0], y[2] - y[0], y[0])
