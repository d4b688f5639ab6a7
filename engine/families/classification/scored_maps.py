"""Read the class maps that are scored, and score them one window at a time."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from ....jobs import roles
from ....jobs.errors import Refusal
from ...data.labels.classes import check_codes, recoded, recoding
from ...data.labels.samples import Samples
from ...data.scored_files import SceneFiles
from ...io.legends import Legend
from ...io.rasters.grid import split
from ...io.rasters.legends import legend_of
from ...io.rasters.reading import Raster
from ...io.rasters.resampling import aligned
from ...io.tags import check_alike
from ...statistics.scores.bootstrap import BlockBootstrap
from ...statistics.scores.classes import ClassScorer
from ...support.arrays import Floats
from ...support.names import counted

_SUM_TOLERANCE = 0.05
"""A pixel's probabilities may miss a sum of one by this much, as rounding makes them."""


@dataclass
class ClassTally:
    """The scores of the map and of each baseline, on the labels where all of them have a class."""

    scorers: list[ClassScorer]
    bootstrap: BlockBootstrap
    unmapped: int = 0

    @classmethod
    def empty(cls, maps: int, pixels: int) -> ClassTally:
        """`pixels` is the number of pixels in all scenes together."""
        return cls([ClassScorer([]) for _ in range(maps)], BlockBootstrap(pixels, ["error"]))

    def absorb(self, other: ClassTally) -> None:
        for scorer, others in zip(self.scorers, other.scorers, strict=True):
            scorer.absorb(others)
        self.bootstrap.absorb(other.bootstrap)
        self.unmapped += other.unmapped


class ClassMaps:
    """The open rasters of one scene. The baselines are read on the grid of the map."""

    def __init__(self, files: SceneFiles, legend: Legend, stack: ExitStack) -> None:
        """Open and check the files. `legend` has the classes' codes, and `stack` closes the files."""
        self.map = stack.enter_context(Raster(files.main.path))
        baselines = [stack.enter_context(Raster(baseline.path)) for baseline in files.baselines]
        self._rasters = [self.map, *baselines]
        for raster in self._rasters:
            if raster.count > 1:
                raise Refusal(
                    f"{raster.name} has {raster.count} bands; give one band of class codes."
                )
        self._sources = [aligned(own, self.map.grid, own.name, coded=[0]) for own in self._rasters]
        self._new_codes = [recoding(legend_of(own.dataset), legend) for own in self._rasters]
        layers = {"CLASSES": ([self.map], [roles.CLASSES.name])}
        self._probabilities = None
        self._band_codes: list[int] = []
        if path := files.others.get(roles.PROBABILITIES.name):
            self._probabilities = stack.enter_context(Raster(path))
            layers["PROBABILITIES"] = [self._probabilities], [roles.PROBABILITIES.name]
        check_alike(layers)
        if self._probabilities:
            self._band_codes = self._codes_of_bands(self._probabilities, legend)
        self.files = [
            file for own in (*self._rasters, self._probabilities) if own for file in own.files
        ]
        self.bands = len(self._rasters) + len(self._band_codes)

    def _codes_of_bands(self, raster: Raster, legend: Legend) -> list[int]:
        """Return the class of each band of probabilities: from its tag, or else by their order."""
        tags = [
            raster.dataset.tags(band).get(str(roles.PROBABILITIES.band_tag), "")
            for band in raster.bands
        ]
        if all(tag.isdecimal() for tag in tags):
            return [self._new_codes[0].get(int(tag), int(tag)) for tag in tags]
        codes = sorted(legend_of(self.map.dataset).names or legend.names)
        if len(codes) != raster.count:
            codes = self._mapped_codes()
        if len(codes) != raster.count:
            raise Refusal(
                f"{raster.name} has {counted(raster.count, 'band')}, and {self.map.name} has "
                f"{len(codes)} classes; list the class of each band in LEGEND."
            )
        return [self._new_codes[0].get(code, code) for code in codes]

    def _mapped_codes(self) -> list[int]:
        windows = split(self.map.grid.window, 2048, 512)
        found = [np.unique(self.map.read(window)) for window in windows]
        return check_codes(np.unique(np.concatenate(found)), self.map.name)

    def score(
        self, scene: int, window: Window, labels: Samples, name: str, pixels: int
    ) -> ClassTally:
        """Score the labels in one window. Messages call them `name`."""
        tally = ClassTally.empty(len(self._sources), pixels)
        at_labels = slice(None), labels.rows, labels.columns
        mapped = np.array(
            [
                recoded(source.read(window)[at_labels][0], new_codes)
                for source, new_codes in zip(self._sources, self._new_codes, strict=True)
            ]
        )
        is_scored = ~np.isnan(mapped).any(axis=0)
        by_band = self._probabilities.read(window)[at_labels] if self._probabilities else None
        if by_band is not None:
            is_scored &= ~np.isnan(by_band).any(axis=0)
        tally.unmapped = int((~is_scored).sum())
        if not is_scored.any():
            return tally
        truth, mapped = labels.values[0, is_scored], mapped[:, is_scored]
        true_codes = check_codes(np.unique(truth), name)
        for index, (raster, own) in enumerate(zip(self._rasters, mapped, strict=True)):
            codes = sorted(
                {*true_codes, *check_codes(np.unique(own), raster.name), *self._band_codes}
            )
            probabilities = None
            if index == 0 and by_band is not None:
                probabilities = np.zeros((len(codes), len(truth)), np.float32)
                probabilities[np.searchsorted(codes, self._band_codes)] = self._checked(
                    by_band[:, is_scored]
                )
            tally.scorers[index] = ClassScorer(codes)
            tally.scorers[index].add(
                np.searchsorted(codes, truth), np.searchsorted(codes, own), probabilities
            )
        if len(mapped) > 1:
            rows, columns = labels.rows + window.row_off, labels.columns + window.col_off
            errors = (mapped != truth).astype(float)[:, None]
            tally.bootstrap.add(scene, rows[is_scored], columns[is_scored], errors)
        return tally

    def _checked(self, probabilities: Floats) -> Floats:
        sums = probabilities.sum(axis=0)
        if self._probabilities and (
            np.abs(sums - 1).max() > _SUM_TOLERANCE or probabilities.min() < 0
        ):
            raise Refusal(
                f"The bands of {self._probabilities.name} add up to "
                f"{sums[np.abs(sums - 1).argmax()]:.3g} at some pixels; give probabilities from 0 to "
                "1 that add up to 1, with a band for each class."
            )
        return probabilities
