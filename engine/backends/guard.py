"""Run tiles in int8, and redo the ground around outliers in float32.

int8 clips values beyond those that it was calibrated on. So a patch around each group of such
outliers runs again in float32. If the two precisions disagree on the rim of the patch, the
outliers' effect reaches further, and a larger patch is tried. A tile that would need many or large
patches runs in float32 as a whole.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from rasterio.windows import Window

from ...models.graphs.patches import PatchSession, can_run_on_patches, patch_step
from ...models.graphs.quantisation import ActivationRanges
from ...models.graphs.sessions import Tensors
from ...models.graphs.tensors import PREDICTORS
from ..io.rasters.grid import within
from ..support.arrays import Floats, Mask
from ..support.threads import cores
from .backend import Backend, compile_backend
from .graph import EnsembleGraph
from .openvino import CompiledNetwork
from .runtime import IN_FLOAT32
from .tolerance import Tolerance, at_pixels, rms

_SLACK = 0.2
"""A value is an outlier if it lies beyond the calibration's range by this share of that range."""

_SQUARE_SIDE = 16
"""Outliers are grouped on a coarse grid, whose squares are this many pixels wide."""

_LEAST_CONTEXT = 16
"""A patch has at least this many pixels of context, even if the tiles overlap by less."""

_MOST_PATCHED_SHARE = 0.4
"""If patches would cover more than this share of a tile, one run on the whole tile is faster."""

_PATCH_VALUES = 20 << 20
"""A patch keeps the network's largest layer under this many values."""

_RIM_WIDTH = 8
"""The width in pixels of the rim: the outer edge of the redone ground, where int8 is checked."""

_RIM_TOLERANCE = 3.0
"""On the rim, int8 may differ from float32 by this many times the allowed deviation."""


class PredictorLimits(Struct, frozen=True):
    """The range of each band's values that int8 is calibrated for."""

    lows: list[float]
    highs: list[float]
    """Both limits are NaN for a band that had no values in the calibration."""
    may_be_missing: list[bool]
    """For each band, whether a missing value is acceptable. If it is not, it is an outlier."""

    @classmethod
    def of(cls, tiles: Sequence[Floats], required: Mask) -> PredictorLimits:
        """Return the limits that these calibration tiles give.

        Where a `required` band is missing, nothing is predicted, so its gaps do not matter.
        """
        pixels = np.hstack([tile.reshape(len(tile), -1) for tile in tiles])
        low = np.fmin.reduce(pixels, axis=1).astype(float)
        high = np.fmax.reduce(pixels, axis=1).astype(float)
        slack = _SLACK * (high - low)
        missing = np.isnan(pixels)
        may_be_missing = required | (missing & ~missing.all(axis=0)).any(axis=1)
        return cls((low - slack).tolist(), (high + slack).tolist(), may_be_missing.tolist())

    def outliers(self, tile: Floats) -> Mask | None:
        """Return which pixels of a (band, row, column) array are outliers, or None if none is."""
        is_outlier = None
        # This is False for a band that has a NaN.
        is_inside = (tile.min(axis=(1, 2)) >= self.lows) & (tile.max(axis=(1, 2)) <= self.highs)
        for index in np.flatnonzero(~is_inside):
            band, low, high = tile[index], self.lows[index], self.highs[index]
            if np.isnan(low):
                beyond = ~np.isnan(band)
            else:
                beyond = (band < low) | (band > high)
                if not self.may_be_missing[index]:
                    beyond |= np.isnan(band) & ~np.isnan(tile).all(axis=0)
            if beyond.any():
                is_outlier = beyond if is_outlier is None else is_outlier | beyond
        return is_outlier


class Calibration(Struct, frozen=True):
    """What an int8 backend needs to know about a scene."""

    ranges: dict[str, ActivationRanges]
    limits: PredictorLimits
    allowed: list[float]
    """The deviation that each of the tolerance's quantities may have."""


def _grown(window: Window, margin: int, tile: Window) -> Window:
    """Return a window with a margin added on all sides, cut to the tile."""
    (top, bottom), (left, right) = window.toranges()
    rows = max(0, top - margin), min(tile.height, bottom + margin)
    columns = max(0, left - margin), min(tile.width, right + margin)
    return Window.from_slices(rows, columns)


def _area(window: Window) -> int:
    return int(window.width * window.height)


class GuardedInt8:
    """Runs tiles in int8, and redoes the ground around their outliers in float32.

    Under the key `IN_FLOAT32`, the results hold the share of the tile that ran in float32.
    """

    def __init__(
        self,
        ensemble: EnsembleGraph,
        backend: Backend,
        calibration: Calibration,
        tolerance: Tolerance,
        shape: Sequence[int],
        context: int,
        workers: int,
    ) -> None:
        """Compile the int8 network. `context` is how many pixels it needs around a result."""
        self._ensemble = ensemble
        self._shape = shape
        self._context = max(_LEAST_CONTEXT, context)
        self._int8 = compile_backend(ensemble, backend, calibration.ranges, shape, workers)
        self._limits = calibration.limits
        self._allowed = np.array(calibration.allowed)
        self._tolerance = tolerance
        self._tile = Window(0, 0, shape[3], shape[2])
        self._workers = workers
        self._int8_slots = threading.Semaphore(workers)
        # Only one float32 run goes on at a time, because it takes much memory and all the cores.
        self._float32_lock = threading.Lock()

    @cached_property
    def _float32(self) -> CompiledNetwork:
        return compile_backend(self._ensemble, Backend("OpenVINO", "float32"), {}, self._shape, 1)

    @cached_property
    def _patch_session(self) -> PatchSession:
        ensemble = self._ensemble
        return PatchSession(ensemble.graph, ensemble.name, ensemble.footprint, self._shape, cores())

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        predictors = tensors[PREDICTORS]
        outliers = [mask for mask in map(self._limits.outliers, predictors) if mask is not None]
        if not outliers:
            return {**self._run_in_int8(tensors), IN_FLOAT32: 0.0}
        groups = self._groups(np.logical_or.reduce(outliers))
        if self._are_patches_faster(groups, self._context // 2):
            results = self._run_in_int8(tensors)
            with self._float32_lock:
                if (redone_pixels := self._redo(predictors, groups, results)) is not None:
                    return {**results, IN_FLOAT32: redone_pixels / _area(self._tile)}
        return {**self._run_in_float32(tensors), IN_FLOAT32: 1.0}

    def _run_in_int8(self, tensors: Tensors) -> dict[str, Any]:
        with self._int8_slots:
            return self._int8(tensors)

    def _run_in_float32(self, tensors: Tensors) -> dict[str, Any]:
        """Run a whole tile in float32.

        All int8 runs pause meanwhile, so that the two precisions never need memory at once.
        """
        with self._float32_lock, ExitStack() as pause:
            for _ in range(self._workers):
                pause.enter_context(self._int8_slots)
            self._int8.release_memory()
            results = self._float32(tensors)
            self._float32.release_memory()
        return results

    def _groups(self, outliers: Mask) -> list[Window]:
        """Return a window around each group of outliers that lie near each other."""
        from scipy import ndimage

        tops, lefts = (np.arange(0, size, _SQUARE_SIDE) for size in outliers.shape)
        has_outlier = np.logical_or.reduceat(np.logical_or.reduceat(outliers, tops, 0), lefts, 1)
        # Squares belong to one group if they touch after each is widened by the context.
        widened = ndimage.maximum_filter(has_outlier, 1 + 2 * (self._context // _SQUARE_SIDE))
        group_numbers, _ = ndimage.label(widened)
        groups = []
        for rows, columns in ndimage.find_objects(np.where(has_outlier, group_numbers, 0)):
            ranges = [
                (axis.start * _SQUARE_SIDE, axis.stop * _SQUARE_SIDE) for axis in (rows, columns)
            ]
            groups.append(_grown(Window.from_slices(*ranges), 0, self._tile))
        return groups

    def _patch(self, ground: Window) -> Window:
        """Return the window that the network must see to give the results on this `ground`."""
        footprint = self._ensemble.footprint
        ranges = []
        step = patch_step(footprint)
        wanted = _grown(ground, self._context, self._tile)
        for (start, stop), size in zip(wanted.toranges(), self._shape[2:], strict=True):
            # A patch begins at a multiple of the step, and is shorter than the tile by another.
            aligned_start = start // step * step
            least_length = footprint.fit(stop - aligned_start, 0)
            length = min(size, size - (size - least_length) // step * step)
            start = min(aligned_start, size - length)
            ranges.append((start, start + length))
        return Window.from_slices(*ranges)

    def _are_patches_faster(self, groups: list[Window], reach: int) -> bool:
        """Return whether patches can and should redo the `reach` pixels around each group."""
        footprint = self._ensemble.footprint
        if not can_run_on_patches(self._ensemble.stages, footprint):
            return False
        areas = [_area(self._patch(_grown(group, reach, self._tile))) for group in groups]
        is_small = max(areas) * footprint.peak * self._shape[0] <= _PATCH_VALUES
        return is_small and sum(areas) <= _MOST_PATCHED_SHARE * _area(self._tile)

    def _redo(
        self, predictors: Floats, groups: list[Window], results: dict[str, Any]
    ) -> int | None:
        """Replace the `results` around each group with float32 ones, and return how many pixels.

        Return None if a patch grows so large that the whole tile should run in float32 instead.
        """
        redone = np.zeros(self._shape[2:], bool)
        for group in groups:
            reach = self._context // 2
            while True:
                ground = _grown(group, reach, self._tile)
                patch = self._patch(ground)
                exact = self._patch_session(
                    predictors[within(patch, self._tile)], (patch.row_off, patch.col_off)
                )
                in_tile = within(ground, self._tile)
                in_patch = within(ground, patch)
                rim = np.ones((ground.height, ground.width), bool)
                rim[within(_grown(group, reach - _RIM_WIDTH, self._tile), ground)] = False
                if self._agrees(_cut(results, exact, in_tile), _cut(exact, exact, in_patch), rim):
                    break
                reach *= 2
                if not self._are_patches_faster([group], reach):
                    return None
            for name, values in exact.items():
                results[name][in_tile] = values[in_patch]
            redone[in_tile] = True
        return int(redone.sum())

    def _agrees(self, in_int8: Tensors, exact: Tensors, rim: Mask) -> bool:
        """Return whether the int8 results are close to the exact ones on the rim of a patch."""
        if not rim.any():  # The patch reaches the tile's edges on all sides.
            return True
        actual = self._tolerance(at_pixels(in_int8, exact, rim))
        expected = self._tolerance(at_pixels(exact, exact, rim))
        return bool((rms(actual.values - expected.values) <= _RIM_TOLERANCE * self._allowed).all())


def _cut(outputs: Tensors, names: Iterable[str], index: Any) -> dict[str, Floats]:
    """Return the named outputs, each cut to the same `index`."""
    return {name: outputs[name][index] for name in names}
