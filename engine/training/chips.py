"""The training data as chips: the labelled parts of the scenes, decoded once into a scratch file.

The file is mapped into memory, so the data may be larger than memory, and a crop costs no decoding.
"""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ..arrays import Floats
from ..feedback import Feedback
from ..labels.pairing import Located
from ..labels.samples import Samples
from ..labels.truth import Truth
from ..rasters.bands import match_bands
from ..rasters.grid import Grid, grown, overlap, split, within
from ..rasters.reading import Raster, Source
from ..rasters.resampling import TOLERANCE, at_pixel_size
from ..reservoir import Reservoir

CONTEXT = 32
"""How many pixels around its labels a chip holds."""

_POOL = 300_000
_PIXELS = 100_000
_EQUAL_AREA = CRS.from_epsg(6933)

POOL = np.dtype([("chip", "i4"), ("row", "i4"), ("column", "i4"), ("x", "f8"), ("y", "f8")])


@dataclass(frozen=True)
class Chip:
    scene: int
    window: Window
    core: Window
    """The part of the scene whose labels are this chip's own. Its neighbours repeat the others."""
    ground: Affine
    """From the chip's pixels to coordinates that all scenes share."""
    offset: int


@dataclass(frozen=True)
class Reading:
    """How the scenes are read."""

    names: Sequence[str | None]
    chosen: Sequence[int] | None
    owner: str
    """Whose bands the `names` are."""
    pixel_size: tuple[float, float] | None
    tolerance: float = TOLERANCE
    limit: float = math.inf
    """About how many labelled pixels are enough."""


class Chips:
    """Each chip is an array of (row, column, plane): the bands, the targets, and two more planes.

    Those hold the place of each label, until `folds.assign` puts its fold into the last.
    """

    def __init__(
        self, reading: Reading, scenes: Sequence[Located], truth: Truth, folder: Path
    ) -> None:
        self._reading, self._scenes, self._truth = reading, scenes, truth
        self._file = folder / "chips"
        self.names, self.pixel_size = reading.names, reading.pixel_size
        self.bands, self.targets = len(self.names), len(truth.targets)
        self.chips: list[Chip] = []
        self.grids: dict[int, Grid] = {}
        self.count = 0
        """Of labelled pixels."""
        self.optional = np.zeros(self.bands, bool)
        self.low, self.high = np.full(self.targets, np.inf), np.full(self.targets, -np.inf)
        self.digest = hashlib.sha256()
        self._pool, self._pixels = Reservoir(_POOL), Reservoir(_PIXELS)

    def read(self, deadline: float, feedback: Feedback) -> None:
        """Past the deadline it stops, with an even share of the scenes or of a scene."""
        generator = np.random.default_rng(0)
        with self._file.open("wb") as file:
            for number, scene in enumerate(generator.permutation(len(self._scenes)).tolist()):
                for share, values in self._read_scene(scene, file.tell, generator):
                    if values is not None:
                        file.write(values.data)
                    feedback.progress((number + share) / len(self._scenes))
                    if late := self.count > 10_000 and time.monotonic() > deadline:
                        break
                if late:
                    done = (number + share) / len(self._scenes)
                    feedback.warning(f"MINUTES left time to read only {done:.0%} of the data.")
                    break
        self._truth.summarise(feedback)
        if not self.count:
            raise Refusal(
                f"{self._truth.name} labels no pixel that has predictors; check that it overlaps "
                "the scenes, and that its values are not all nodata."
            )
        self._values = np.memmap(self._file, np.float32, "r+").view(np.ndarray)
        self.pool = self._pool.rows()
        """An even sample of the labels, in random order."""
        self.pixels = self._pixels.rows()
        """An even sample of the chips' predictors, as (pixel, band)."""

    def close(self) -> None:
        """Windows cannot remove a file that is still mapped."""
        self._values = np.empty(0, np.float32)

    def _read_scene(
        self, scene: int, position: Callable[[], int], generator: np.random.Generator
    ) -> Iterator[tuple[float, Floats | None]]:
        reading, enough = self._reading, self.count + self._reading.limit / len(self._scenes)
        with Raster(self._scenes[scene].path) as raster:
            raster.select(match_bands(raster, self.names, reading.chosen, reading.owner))
            source = at_pixel_size(raster, raster.name, self.pixel_size, reading.tolerance)
            self.grids[scene] = grid = source.grid
            side = 448 if self.bands <= 32 else 192
            cores = list(split(grid.window, side, side))
            rows = generator.permutation(-(-grid.height // side))
            cores.sort(key=lambda core: rows[core.row_off // side])  # whole rows suit striped files
            if reading.limit < math.inf:  # unless only a few cores are taken
                cores = [cores[index] for index in generator.permutation(len(cores))]
            with self._truth.on(scene, grid) as labels:
                for number, core in enumerate(cores, 1):
                    window = overlap(grown(core, CONTEXT), grid.window)
                    samples = labels(window)
                    offset = position() // 4
                    chip = (
                        self._cut(scene, source, core, window, samples, offset) if samples else None
                    )
                    yield number / len(cores), chip
                    if self.count > enough:
                        return

    def _cut(
        self,
        scene: int,
        source: Source,
        core: Window,
        window: Window,
        samples: Samples,
        offset: int,
    ) -> Floats | None:
        labels = samples.as_array(window.height, window.width)
        places = np.zeros((2, window.height, window.width), np.float32)
        places[:, samples.rows, samples.columns] = samples.places
        rows, columns = np.nonzero(~np.isnan(labels[within(core, window)]).all(axis=0))
        if not len(rows):
            return None
        left, top = core.col_off + int(columns.min()), core.row_off + int(rows.min())
        box = Window(left, top, int(np.ptp(columns)) + 1, int(np.ptp(rows)) + 1)
        kept: Window = overlap(grown(box, CONTEXT), window)
        predictors, labels = source.read(kept), labels[within(kept, window)]
        places = places[within(kept, window)]
        places -= np.reshape(
            [kept.col_off - window.col_off, kept.row_off - window.row_off], (2, 1, 1)
        )
        missing = np.isnan(predictors)
        present = ~missing.all(axis=0)
        labels[:, ~present] = np.nan
        own = np.zeros(present.shape, bool)
        own[within(box, kept)] = True
        own &= ~np.isnan(labels).all(axis=0)
        if not own.any():
            return None
        chip = Chip(scene, kept, box, self._ground(source.grid, kept), offset)
        self.optional |= missing[:, own].any(axis=1)
        self.low = np.fmin(self.low, np.fmin.reduce(labels[:, own], axis=1))
        self.high = np.fmax(self.high, np.fmax.reduce(labels[:, own], axis=1))
        self.count += int(own.sum())
        pool = np.empty(own.sum(), POOL)
        pool["chip"], (pool["row"], pool["column"]) = len(self.chips), np.nonzero(own)
        pool["x"], pool["y"] = chip.ground @ tuple(places[:, own].astype(float))
        self._pool.add(pool)
        values = np.ascontiguousarray(
            np.concatenate([predictors, labels, places]).transpose(1, 2, 0)
        )
        self._pixels.add(values[present, : self.bands])
        self.chips.append(chip)
        self.digest.update(values.data)
        return values

    def _ground(self, grid: Grid, window: Window) -> Affine:
        own = grid.transform @ Affine.translation(window.col_off, window.row_off)
        if not grid.crs or all(scene.grid.crs in (grid.crs, None) for scene in self._scenes):
            return own
        world = Grid(1, 1, Affine.identity(), _EQUAL_AREA)
        corners = np.array([[0.0, 1, 0], [0, 0, 1]]) + [[window.col_off], [window.row_off]]  # noqa: RUF005
        x, y = grid.pixels_in(world, *corners)
        return Affine(x[1] - x[0], x[2] - x[0], x[0], y[1] - y[0], y[2] - y[0], y[0])

    def __getitem__(self, index: int) -> Floats:
        chip, planes = self.chips[index], self.bands + self.targets + 2
        height, width = chip.window.height, chip.window.width
        flat: Floats = self._values[chip.offset : chip.offset + height * width * planes]
        return flat.reshape(height, width, planes)

    def crop(self, index: int, top: int, left: int, side: int) -> Floats:
        """A square of a chip, moved to lie within it; NaN where the chip is smaller than that."""
        values = self[index]
        top, left = (
            max(0, min(a, size - side)) for a, size in zip((top, left), values.shape, strict=False)
        )
        part = values[top : top + side, left : left + side]
        if part.shape[:2] == (side, side):
            return part
        padding = (0, side - part.shape[0]), (0, side - part.shape[1]), (0, 0)
        return np.pad(part, padding, constant_values=np.nan)

    def at_pool(self, count: int) -> Floats:
        """The planes at the first labels of the pool, as (label, plane)."""
        pool = self.pool[:count]
        offsets = np.array([chip.offset for chip in self.chips])[pool["chip"]]
        widths = np.array([chip.window.width for chip in self.chips])[pool["chip"]]
        planes = self.bands + self.targets + 2
        starts = offsets + (pool["row"] * widths + pool["column"]) * planes
        values: Floats = self._values[starts[:, None] + np.arange(planes)]
        return values
