"""The training data as chips. A chip is a labelled part of a scene, with some context around it.

The chips are decoded once into scratch files, which are then mapped into memory. So the data may
be larger than memory, and cutting a crop costs no decoding.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike, NDArray
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...models.scaling import Scaling
from ..io.rasters.grid import Grid, grown, overlap, within
from ..io.rasters.pixel_sizes import at_pixel_size
from ..io.rasters.reading import Content, Raster
from ..support.arrays import Floats, Integers, Mask
from ..support.feedback import Feedback
from ..support.reservoir import Reservoir
from .bands import match_bands
from .batches import NO_FOLD, Batch, crop_pixels, turned_places
from .cutting import CONTEXT, Cut, SceneReading, cut_chip, shared_transform, shuffled_cores
from .description import predictor_scaling
from .labels.truth import Truth
from .pairing import Located

_SAMPLED_LABELS = 300_000
_SAMPLED_PIXELS = 100_000

_FEWEST_LABELS_IN_TIME = 10_000
"""Reading goes on past its deadline until it has found this many labels."""

LABEL_PLACE = np.dtype([("chip", "i4"), ("row", "i4"), ("column", "i4"), ("x", "f8"), ("y", "f8")])
"""A label's pixel in its chip, and its unit's place in the coordinates that all scenes share."""


@dataclass(frozen=True)
class Chip:
    """Where one chip lies in its scene, on the ground, and in the scratch files."""

    scene: int
    window: Window
    """The part of the scene that the chip holds, with its context."""
    core: Window
    """The part of the scene whose labels belong to this chip. Its neighbours own the others."""
    ground: Affine
    """Turns the chip's pixel coordinates into coordinates that all scenes share."""
    first_pixel: int
    """Where the chip begins in the scratch files."""


class Chips:
    """All the chips of a training.

    Call `read`, then `gaps.choose_optional_bands`, and then `folds.assign`.
    """

    def __init__(
        self, reading: SceneReading, scenes: Sequence[Located], truth: Truth, folder: Path
    ) -> None:
        self._reading = reading
        self._scenes = scenes
        self._truth = truth
        self._folder = folder
        self.band_names = reading.band_names
        self.pixel_size = reading.pixel_size
        self.cell = reading.cell
        self.coded = reading.coded
        self.categories: dict[int, list[float]] = {}
        """The codes of each band that holds categories. `categories.find_categories` sets them."""
        self.targets = list(truth.targets)
        self.label_hashes = truth.hashes
        self.chips: list[Chip] = []
        self.grids: dict[int, Grid] = {}
        self.label_count = 0
        self.optional = np.zeros(len(self.band_names), bool)
        """Which bands the model may do without. At first, all that some labelled pixel lacks."""
        self.lowest = np.full(len(truth.targets), np.inf)
        """The lowest label of each target."""
        self.highest = np.full(len(truth.targets), -np.inf)
        """The highest label of each target."""
        self.digest = hashlib.sha256()
        """A hash of all that has been read, by which a checkpoint recognises the same data."""
        self._pixel_count = 0
        self.arrays: dict[str, NDArray[Any]] = {}
        """The mapped scratch files, by name. Each has one row for each pixel of each chip, and a
        last one for the padding around them."""
        self._sampled_labels = Reservoir(_SAMPLED_LABELS)
        self._sampled_pixels = Reservoir(_SAMPLED_PIXELS)

    def read(self, deadline: float, feedback: Feedback) -> None:
        """Read the scenes into the scratch files.

        They are read in random order, so stopping at the deadline leaves an even sample of them.
        """
        for share, arrays in self._read_scenes():
            for name, values in arrays.items():
                with (self._folder / name).open("ab") as file:
                    file.write(values.data)
                self.digest.update(values.data)
            feedback.progress(share)
            if self.label_count > _FEWEST_LABELS_IN_TIME and time.monotonic() > deadline:
                feedback.warning(
                    f"Only {share:.0%} of the data could be read within the time limit. "
                    "Raise MINUTES to use more of it."
                )
                break
        self._truth.summarise(feedback)
        if not self.label_count:
            raise Refusal(
                f"{self._truth.name} labels no pixel that has predictors; check that it overlaps "
                "the scenes, and that its values are not all nodata."
            )
        rows = self._pixel_count + 1
        for name in ("predictors", "labels", "places"):
            channels = (self._folder / name).stat().st_size // (4 * self._pixel_count)
            values = np.memmap(self._folder / name, np.float32, "r+", shape=(rows, channels))
            self.arrays[name] = values.view(np.ndarray)
            values[-1] = np.nan
        for name, dtype in (("folds", np.int8), ("units", np.int64)):
            numbers = np.memmap(self._folder / name, dtype, "w+", shape=rows)
            self.arrays[name] = numbers.view(np.ndarray)
            numbers[-1] = NO_FOLD
        self._layouts = np.array(
            [(c.first_pixel, c.window.height, c.window.width) for c in self.chips]
        )
        self.label_sample = self._sampled_labels.rows()
        """An even sample of the labels in random order, as an array of `LABEL_PLACE`."""
        self.pixel_sample = self._sampled_pixels.rows()
        """An even sample of the chips' predictors, as (pixel, band)."""

    def close(self) -> None:
        """Let go of the scratch files. Windows cannot remove a file that is still mapped."""
        self.arrays.clear()

    @cached_property
    def scaling(self) -> Scaling:
        """How the predictors are standardised. Ask for it once the `categories` are known."""
        return predictor_scaling(self.pixel_sample, self.categories)

    def unit_places(self, chip: int) -> tuple[Floats, Floats]:
        """Return the x and y of each label's unit in a chip, in the coordinates of all scenes."""
        columns, rows = np.moveaxis(self.chip_array("places", chip).astype(float), -1, 0)
        x, y = self.chips[chip].ground @ (columns, rows)
        return x, y

    def move_places(self, chip: int, is_moved: Mask, places: Floats) -> None:
        """Put some labels of a chip into other units, at these columns and rows of the chip."""
        self.chip_array("places", chip)[is_moved] = places
        sample, is_own = self.label_sample, self.label_sample["chip"] == chip
        for axis, values in zip("xy", self.unit_places(chip), strict=True):
            sample[axis][is_own] = values[sample["row"][is_own], sample["column"][is_own]]

    def set_folds(self, chip: int, folds: Integers, units: Integers) -> None:
        """Store the fold and the unit of each label in a chip."""
        self.chip_array("folds", chip)[:] = folds
        self.chip_array("units", chip)[:] = units

    def moved_inside(self, crops: ArrayLike, side: int) -> Integers:
        """Return crops, moved so that as much of each as possible lies in its chip.

        Both the argument and the result have a row for each crop, with the fields of a `Crop`.
        """
        moved = np.array(crops, np.int64)
        sizes = self._layouts[moved[:, 0], 1:]
        moved[:, 1:3] = np.maximum(0, np.minimum(moved[:, 1:3], sizes - side))
        return moved

    def layout(self, crops: ArrayLike, side: int) -> Integers:
        """Return where some crops lie in `arrays`, after they are `moved_inside`.

        A row holds the crop's first pixel, its chip's width, the chip's rows and columns from the
        crop's corner on, and its way in `turned_places`.
        """
        chips, tops, lefts, turns, flips = self.moved_inside(crops, side).T
        first_pixels, heights, widths = self._layouts[chips].T
        first_pixels = first_pixels + tops * widths + lefts
        return np.column_stack(
            [first_pixels, widths, heights - tops, widths - lefts, turns + 4 * flips]
        )

    def batch(self, crops: ArrayLike, side: int) -> Batch:
        """Cut these crops, each moved inside its chip. A chip that is too small is padded."""
        layout = self.layout(crops, side)
        pixels = crop_pixels(layout, turned_places(side)[layout[:, -1]], blank=self._pixel_count)
        return Batch(*(self.arrays[part.name].take(pixels, axis=0) for part in fields(Batch)))

    def sampled(self, count: int) -> tuple[Floats, Floats]:
        """Return the predictors and the labels at the first `count` labels of the sample."""
        pixels = self.sampled_rows()[:count]
        return self.arrays["predictors"][pixels], self.arrays["labels"][pixels]

    def sampled_scenes(self) -> Integers:
        """Return the scene of each label in the sample."""
        scenes: Integers = np.array([chip.scene for chip in self.chips])[self.label_sample["chip"]]
        return scenes

    def unit_labels(self) -> Floats:
        """Return the labels of the sample as (unit, target), with each unit of a scene once."""
        sample = self.label_sample
        scenes = self.sampled_scenes()
        order = np.lexsort((scenes, sample["x"], sample["y"]))
        steps = np.diff([scenes[order], sample["x"][order], sample["y"][order]])
        firsts = order[np.r_[True, steps.any(axis=0)]]
        labels: Floats = self.arrays["labels"][self.sampled_rows()[firsts]]
        return labels

    def random_places(self, count: int) -> Floats:
        """Return places from all over the scenes as (place, 2), in the coordinates that they share."""
        generator = np.random.default_rng(0)
        grids = list(self.grids.values())
        areas = np.array([grid.width * grid.height for grid in grids], float)
        places = []
        for grid, own in zip(grids, generator.multinomial(count, areas / areas.sum()), strict=True):
            columns, rows = generator.random((2, own)) * [[grid.width], [grid.height]]
            places.append(shared_transform(self._scenes, grid, grid.window) @ (columns, rows))
        return np.hstack(places).T

    def remove_beyond(self, target: int, low: float, high: float) -> list[tuple[float, str]]:
        """Remove a target's labels outside these limits. Return each value, and its place in words."""
        removed: dict[float, str] = {}
        self.lowest[target], self.highest[target] = np.inf, -np.inf
        for index, chip in enumerate(self.chips):
            labels = self.chip_array("labels", index)
            values = labels[..., target]
            is_removed = (values < low) | (values > high)
            for row, column in np.argwhere(is_removed) + 0.5:
                pixel = column + chip.window.col_off, row + chip.window.row_off
                x, y = self.grids[chip.scene].transform @ pixel
                place = f"{x:.8g}, {y:.8g} in {self._scenes[chip.scene].name}"
                removed.setdefault(float(values[int(row), int(column)]), place)
            values[is_removed] = np.nan
            is_removed &= np.isnan(labels).all(axis=-1)
            self.label_count -= int(is_removed[within(chip.core, chip.window)].sum())
            self.lowest[target] = np.fmin(self.lowest[target], np.fmin.reduce(values, None))
            self.highest[target] = np.fmax(self.highest[target], np.fmax.reduce(values, None))
        is_gone = np.isnan(self.arrays["labels"][self.sampled_rows()]).all(axis=1)
        self.label_sample = self.label_sample[~is_gone]
        return list(removed.items())

    def sampled_gaps(self) -> Mask:
        """Return which bands are missing at each label of the sample, as (label, band)."""
        pieces = np.array_split(self.sampled_rows(), len(self.band_names))  # To save memory.
        return np.concatenate([np.isnan(self.arrays["predictors"][rows]) for rows in pieces])

    def require(self, bands: Sequence[int]) -> int:
        """Remove the labels that lack one of these bands, and return how many those were."""
        self.optional[bands] = False
        self.label_sample = self.label_sample[~self.sampled_gaps()[:, bands].any(axis=1)]
        if not len(self.label_sample):
            raise Refusal(
                f"{self._truth.name} labels no pixel that has all the bands; give more labels, or "
                "leave out the bands with gaps in BANDS."
            )
        removed = 0
        for index, chip in enumerate(self.chips):
            labels = self.chip_array("labels", index)
            is_removed = np.isnan(self.chip_array("predictors", index)[..., bands]).any(axis=-1)
            is_removed &= ~np.isnan(labels).all(axis=-1)
            labels[is_removed] = np.nan
            removed += int(is_removed[within(chip.core, chip.window)].sum())
        self.label_count -= removed
        return removed

    def sampled_rows(self) -> Integers:
        """Return the row of the scratch files that holds each label of the sample."""
        sample = self.label_sample
        first_pixels, _, widths = self._layouts[sample["chip"]].T
        rows: Integers = first_pixels + sample["row"] * widths + sample["column"]
        return rows

    def chip_array(self, name: str, index: int) -> NDArray[Any]:
        """Return one of a chip's arrays, such as its labels, as (row, column, …)."""
        chip = self.chips[index]
        stored = self.arrays[name]
        height, width = chip.window.height, chip.window.width
        values = stored[chip.first_pixel : chip.first_pixel + height * width]
        return values.reshape(height, width, *stored.shape[1:])

    def _read_scenes(self) -> Iterator[tuple[float, dict[str, Floats]]]:
        """After each square, yield the share of the work that is done and the new chip's arrays.

        A square without labels gives no chip, and so an empty dictionary.
        """
        generator = np.random.default_rng(0)
        for done, scene in enumerate(generator.permutation(len(self._scenes)).tolist()):
            for share, arrays in self._read_scene(scene, generator):
                yield (done + share) / len(self._scenes), arrays

    def _read_scene(
        self, scene: int, generator: np.random.Generator
    ) -> Iterator[tuple[float, dict[str, Floats]]]:
        reading = self._reading
        enough_labels = self.label_count + reading.enough_labels / len(self._scenes)
        with Raster(self._scenes[scene].path, Content.PREDICTORS) as raster:
            bands = match_bands(raster, reading.band_names, reading.band_numbers, reading.owner)
            raster.select(bands)
            source = at_pixel_size(
                raster, raster.name, self.pixel_size, reading.tolerance, reading.coded
            )
            self.grids[scene] = grid = source.grid
            cores = shuffled_cores(reading, grid, generator)
            with self._truth.on(scene, grid) as labels_in:
                for done, core in enumerate(cores, 1):
                    window = overlap(grown(core, CONTEXT), grid.window)
                    samples = labels_in(window)
                    cut = cut_chip(source, core, window, samples) if samples else None
                    if cut:
                        self._add(scene, cut)
                    yield done / len(cores), cut.arrays if cut else {}
                    if self.label_count > enough_labels:
                        return

    def _add(self, scene: int, cut: Cut) -> None:
        """Count a new chip, and add the labels of its core and all its pixels to the samples."""
        ground = shared_transform(self._scenes, self.grids[scene], cut.window)
        chip = Chip(scene, cut.window, cut.core, ground, self._pixel_count)
        predictors, labels, places = cut.arrays.values()
        is_core_label = cut.is_core_label
        missing = np.isnan(predictors)
        self.optional |= missing[is_core_label].any(axis=0)
        self.lowest = np.fmin(self.lowest, np.fmin.reduce(labels[is_core_label]))
        self.highest = np.fmax(self.highest, np.fmax.reduce(labels[is_core_label]))
        records = np.empty(is_core_label.sum(), LABEL_PLACE)
        records["chip"] = len(self.chips)
        records["row"], records["column"] = np.nonzero(is_core_label)
        records["x"], records["y"] = chip.ground @ tuple(places[is_core_label].T.astype(float))
        self._sampled_labels.add(records)
        self._sampled_pixels.add(predictors[~missing.all(axis=-1)])
        self.chips.append(chip)
        self.label_count += len(records)
        self._pixel_count += is_core_label.size
