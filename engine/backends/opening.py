"""Make a backend ready for tiles of one shape. The last one stays open for the next scene."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import msgspec
import psutil

from ..support.threads import cores, threads_for
from .backend import Backend, open_backend
from .graph import EnsembleGraph
from .guard import Calibration, GuardedInt8
from .runtime import Run, Runtime
from .tolerance import Tolerance

_BYTES_PER_CORE = 512 << 20
"""The most memory that the running tiles may take for each core."""

_MEMORY_SHARE = 1 / 7
"""The largest share of the machine's memory that the running tiles may take."""

_LAYERS_IN_MEMORY = 3
"""A running network holds about this many times its largest layer."""

_GPU_BATCH_VALUES = 32 << 20
"""The most values that the input of a batch may hold on a GPU."""

_GPU_LAYER_VALUES = 2e8
"""The most values that the network's largest layer may hold for a whole batch on a GPU."""


@dataclass(frozen=True)
class TileShape:
    """The tiles that a network is going to run on."""

    bands: int
    size: tuple[int, int]
    overlap: int
    count: int


def tiles_at_once(tile_bytes: float, tiles: int) -> int:
    """Return how many tiles run at the same time on the CPU.

    One tile for each core is fastest. Where memory does not allow that, the result divides the
    number of cores, so that each tile gets as many cores as the others.
    """
    allowed = min(_BYTES_PER_CORE * cores(), _MEMORY_SHARE * psutil.virtual_memory().total)
    most = max(1, min(int(allowed / tile_bytes), tiles, cores()))
    return max(count for count in range(1, most + 1) if cores() % count == 0)


def open_runtime(
    ensemble: EnsembleGraph,
    backend: Backend,
    calibration: Calibration | None,
    tolerance: Tolerance,
    tiles: TileShape,
) -> Runtime:
    """Return the ensemble, ready to run on these tiles.

    Only an int8 backend has a `calibration` and uses the `tolerance`.
    """
    footprint = ensemble.footprint
    batch = footprint.batch or 1
    largest_layer = footprint.peak * math.prod(tiles.size)
    if backend.library == "CUDA":
        input_values = tiles.bands * math.prod(tiles.size)
        affordable = min(_GPU_BATCH_VALUES / input_values, _GPU_LAYER_VALUES / largest_layer)
        batch = footprint.batch or max(1, min(tiles.count, int(affordable)))
        # While two threads use the card, the others assemble their batches or weigh their results.
        workers = max(2, threads_for(3 * 4 * batch * input_values))
    else:
        value_bytes = 4 if backend.precision == "float32" else 2
        workers = tiles_at_once(
            _LAYERS_IN_MEMORY * value_bytes * largest_layer * batch, tiles.count
        )
    # Only OpenVINO is compiled for one shape. The others can stay open when the shape changes.
    shape = (batch, tiles.bands, *tiles.size) if backend.library == "OpenVINO" else ()
    if calibration is None:
        run = _open_float(ensemble, backend, shape, workers)
    else:
        encoded = msgspec.msgpack.encode(calibration)
        run = _open_int8(ensemble, backend, encoded, tolerance, shape, tiles.overlap, workers)
    return Runtime(run, backend.precision, workers, batch)


@lru_cache(maxsize=1)
def _open_float(
    ensemble: EnsembleGraph, backend: Backend, shape: Sequence[int], workers: int
) -> Run:
    return open_backend(ensemble, backend, {}, shape, workers)


@lru_cache(maxsize=1)
def _open_int8(
    ensemble: EnsembleGraph,
    backend: Backend,
    encoded_calibration: bytes,
    tolerance: Tolerance,
    shape: Sequence[int],
    overlap: int,
    workers: int,
) -> Run:
    """Open an int8 backend, with the guard that redoes outliers in float32.

    The calibration is passed encoded, because the cache needs arguments that can be hashed.
    """
    calibration = msgspec.msgpack.decode(encoded_calibration, type=Calibration)
    return GuardedInt8(ensemble, backend, calibration, tolerance, shape, overlap, workers)


def close_runtimes() -> None:
    """Free the memory of the runtimes that have stayed open."""
    _open_float.cache_clear()
    _open_int8.cache_clear()
