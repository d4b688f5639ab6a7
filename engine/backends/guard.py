"""int8 clips values beyond those that it was calibrated on, so the ground around them is redone.

A patch around each group of such outliers runs again in float32. Where its rim does not agree with
int8, the outliers' effect reaches further, and a larger patch is tried. A tile with much such
ground runs in float32 as a whole.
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

from ...models.graphs.patches import PatchSession, patch_step
from ...models.graphs.quantisation import ActivationRanges
from ...models.graphs.sessions import Tensors
from ...models.graphs.tensors import PREDICTORS
from ..io.rasters.grid import within
from ..support.arrays import Floats, Mask
from ..support.threads import cores
from .backend import Backend, compile_backend
from .graph import EnsembleGraph
from .openvino import Compiled
from .runtime import IN_FLOAT32
from .tolerance import Tolerance, at_pixels, rms

_SLACK = 0.2
"""A value is an outlier if it lies beyond the calibration's range by this share of that range."""

_CELL = 16
"""Outliers are located to squares of this many pixels."""

_MOST_PATCHED = 0.4
"""The share of a tile from which one run on all of it is faster than patches."""

_PATCH_VALUES = 20 << 20
"""A patch keeps the network's largest layer under this many values."""

_RIM, _RIM_TOLERANCE = 8, 3.0
"""The rim's width in pixels, and how many times the allowed deviation int8 may be off there."""


class Limits(Struct, frozen=True):
    """The predictors that int8 is calibrated for, band by band."""

    lows: list[float]
    highs: list[float]
    """NaN for a band that the calibration lacked."""
    may_be_missing: list[bool]

    @classmethod
    def of(cls, tiles: Sequence[Floats], required: Mask) -> Limits:
        """Where a `required` band is missing nothing is predicted, so its gaps do not matter."""
        pixels = np.hstack([tile.reshape(len(tile), -1) for tile in tiles])
        low, high = (own.reduce(pixels, axis=1).astype(float) for own in (np.fmin, np.fmax))
        slack = _SLACK * (high - low)
        missing = np.isnan(pixels)
        may_be_missing = required | (missing & ~missing.all(axis=0)).any(axis=1)
        return cls((low - slack).tolist(), (high + slack).tolist(), may_be_missing.tolist())

    def outliers(self, tile: Floats) -> Mask | None:
        """Return the pixels of a (band, row, column) array that lie beyond, or None if none does."""
        found = None
        for band, low, high, may_be_missing in zip(
            tile, self.lows, self.highs, self.may_be_missing, strict=True
        ):
            if np.isnan(low):
                beyond = ~np.isnan(band)
            elif low <= band.min() and band.max() <= high:  # NaN fails this too.
                continue
            else:
                beyond = (band < low) | (band > high)
                if not may_be_missing:
                    beyond |= np.isnan(band) & ~np.isnan(tile).all(axis=0)
            if beyond.any():
                found = beyond if found is None else found | beyond
        return found


class Calibration(Struct, frozen=True):
    """What int8 needs to know of a scene."""

    ranges: dict[str, ActivationRanges]
    limits: Limits
    allowed: list[float]
    """The deviation that each of the tolerance's quantities may have."""


def _grown(window: Window, margin: int, tile: Window) -> Window:
    (top, bottom), (left, right) = window.toranges()
    rows = max(0, top - margin), min(tile.height, bottom + margin)
    return Window.from_slices(rows, (max(0, left - margin), min(tile.width, right + margin)))


def _area(window: Window) -> int:
    return int(window.width * window.height)


class Guarded:
    """Runs tiles in int8, and gives the share of each that ran in float32 as `IN_FLOAT32`."""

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
        """`context` is how many pixels the network needs around a result."""
        self._ensemble, self._shape, self._context = ensemble, shape, max(16, context)
        self._int8 = compile_backend(ensemble, backend, calibration.ranges, shape, workers)
        self._limits, self._allowed = calibration.limits, np.array(calibration.allowed)
        self._tolerance = tolerance
        self._tile = Window(0, 0, shape[3], shape[2])
        self._workers, self._places_in_int8 = workers, threading.Semaphore(workers)
        self._one_at_a_time = threading.Lock()  # float32 takes much memory, and all the cores.

    @cached_property
    def _float32(self) -> Compiled:
        return compile_backend(self._ensemble, Backend("OpenVINO", "float32"), {}, self._shape, 1)

    @cached_property
    def _session(self) -> PatchSession:
        ensemble = self._ensemble
        return PatchSession(ensemble.graph, ensemble.name, ensemble.footprint, self._shape, cores())

    def __call__(self, tensors: Tensors) -> dict[str, Any]:
        fed = tensors[PREDICTORS]
        outliers = [own for own in map(self._limits.outliers, fed) if own is not None]
        if not outliers:
            return {**self._in_int8(tensors), IN_FLOAT32: 0.0}
        groups = self._groups(np.logical_or.reduce(outliers))
        if self._are_patches_faster(groups, self._context // 2):
            results = self._in_int8(tensors)
            with self._one_at_a_time:
                if (redone := self._redo(fed, groups, results)) is not None:
                    return {**results, IN_FLOAT32: redone / _area(self._tile)}
        return {**self._in_float32(tensors), IN_FLOAT32: 1.0}

    def _in_int8(self, tensors: Tensors) -> dict[str, Any]:
        with self._places_in_int8:
            return self._int8(tensors)

    def _in_float32(self, tensors: Tensors) -> dict[str, Any]:
        """Run a whole tile. int8 pauses meanwhile, so that the two never need memory at once."""
        with self._one_at_a_time, ExitStack() as pause:
            for _ in range(self._workers):
                pause.enter_context(self._places_in_int8)
            self._int8.release_memory()
            results = self._float32(tensors)
            self._float32.release_memory()
        return results

    def _groups(self, outliers: Mask) -> list[Window]:
        """Return a window around each group of outliers that lie near each other."""
        from scipy import ndimage

        starts = [np.arange(0, size, _CELL) for size in outliers.shape]
        cells = np.logical_or.reduceat(np.logical_or.reduceat(outliers, starts[0], 0), starts[1], 1)
        near, _ = ndimage.label(ndimage.maximum_filter(cells, 1 + 2 * (self._context // _CELL)))
        groups = []
        for rows, columns in ndimage.find_objects(near * cells):
            ranges = [(own.start * _CELL, own.stop * _CELL) for own in (rows, columns)]
            groups.append(_grown(Window.from_slices(*ranges), 0, self._tile))
        return groups

    def _patch(self, ground: Window) -> Window:
        """Return the window that the network must see to give the values of this ground."""
        footprint, ranges = self._ensemble.footprint, []
        step, wanted = patch_step(footprint), _grown(ground, self._context, self._tile)
        for (start, stop), size in zip(wanted.toranges(), self._shape[2:], strict=True):
            length = min(
                size, size - (size - footprint.fit(stop - start // step * step, 0)) // step * step
            )
            start = min(start // step * step, size - length)
            ranges.append((start, start + length))
        return Window.from_slices(*ranges)

    def _are_patches_faster(self, groups: list[Window], reach: int) -> bool:
        footprint = self._ensemble.footprint
        if any(footprint.fixed) or any(footprint.margin) or footprint.zoom > 1:
            return (
                False  # Such a network cannot run on a patch, or gives other pixels than it takes.
            )
        areas = [_area(self._patch(_grown(group, reach, self._tile))) for group in groups]
        is_small = max(areas) * footprint.peak * self._shape[0] <= _PATCH_VALUES
        return is_small and sum(areas) <= _MOST_PATCHED * _area(self._tile)

    def _redo(self, fed: Floats, groups: list[Window], results: dict[str, Any]) -> int | None:
        """Put float32 values into `results`, and return on how many pixels; None to give up."""
        redone = np.zeros(self._shape[2:], bool)
        for group in groups:
            reach = self._context // 2
            while True:
                ground = _grown(group, reach, self._tile)
                patch = self._patch(ground)
                exact = self._session(
                    fed[within(patch, self._tile)], (patch.row_off, patch.col_off)
                )
                here, there = within(ground, self._tile), within(ground, patch)
                rim = np.ones((ground.height, ground.width), bool)
                rim[within(_grown(group, reach - _RIM, self._tile), ground)] = False
                if self._agrees(_cut(results, exact, here), _cut(exact, exact, there), rim):
                    break
                reach *= 2
                if not self._are_patches_faster([group], reach):
                    return None
            for name, values in exact.items():
                results[name][here] = values[there]
            redone[here] = True
        return int(redone.sum())

    def _agrees(self, in_int8: Tensors, exact: Tensors, rim: Mask) -> bool:
        """Whether int8's results are close to the exact ones on the rim of a patch."""
        if not rim.any():  # The patch reaches the tile's edges on all sides.
            return True
        found, expected = (self._tolerance(at_pixels(own, exact, rim)) for own in (in_int8, exact))
        return bool((rms(found.values - expected.values) <= _RIM_TOLERANCE * self._allowed).all())


def _cut(outputs: Tensors, names: Iterable[str], index: Any) -> dict[str, Floats]:
    return {name: outputs[name][index] for name in names}
