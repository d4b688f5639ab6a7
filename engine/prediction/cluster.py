"""Predict on a Dask cluster. Workers open the scene and the models themselves, by the same paths.

Finished blocks are kept beside the output until the job has succeeded, so an interrupted job goes
on from them. Dask redoes the blocks of a worker that is lost.
"""

from __future__ import annotations

import hashlib
import math
import os
import shutil
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice, pairwise, product
from pathlib import Path
from typing import Any

import distributed
import numpy as np
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.predict import PredictionOptions
from ..arrays import Floats
from ..feedback import Feedback, Recorder
from ..rasters.environment import gdal_environment
from ..rasters.grid import overlap
from ..rasters.reading import Raster
from ..runtimes.choice import Choice
from .blocks import Tally
from .ensemble import stamp
from .plan import Plan
from .products import Request
from .task import Piece, Task

BLOCK_TILES = 6, 12
"""Down and across a block. The tiles on its border are computed for its neighbours too."""

_BLOCK_VALUES = 64 << 20
_WAIT_SECONDS = 20
_one_at_a_time = threading.Lock()
"""A block uses all of a worker's cores."""


def _absolute(source: str) -> str:
    return os.path.abspath(source) if os.path.exists(source.partition("|")[0]) else source


@dataclass(frozen=True)
class _Order:
    """What a worker needs to do its part."""

    source: str
    job: PredictionOptions
    request: Request
    tiles: Plan
    identity: tuple[str, str]
    """Of the scene and of the network."""

    @contextmanager
    def opened(self) -> Iterator[Task]:
        with _one_at_a_time, gdal_environment(), Raster(self.source) as raster:
            task = Task(raster, self.job, self.request)
            if _identity(task) != self.identity:
                raise Refusal(
                    f"A worker sees another {raster.name} or other models than this machine; "
                    "put them on a shared disk, and run the same TerraSigma on all machines."
                )
            yield task

    def choose(self) -> tuple[Choice, list[str]]:
        with self.opened() as task:
            recorder = Recorder()
            return task.choose(self.tiles, recorder), recorder.lines

    def predict(self, choice: Choice, block: Window) -> dict[str, Floats]:
        with self.opened() as task:
            tally = Tally()
            layers = task.block(self.tiles, choice, block, tally)
        seen = np.concatenate([np.empty((task.scene.source.count, 0), np.float32), *tally.seen], 1)
        return {**layers, "seen": seen, "tiles": np.array(tally.tiles)}


def _identity(task: Task) -> tuple[str, str]:
    return task.scene.raster.fingerprint(), task.products.network.digest


def _blocks(tiles: Plan, window: Window, bands: int) -> list[Window]:
    side = max(tiles.tile) * tiles.footprint.zoom
    room = min(1, math.sqrt(_BLOCK_VALUES / (bands * side**2 * math.prod(BLOCK_TILES))))
    edges = []
    for axis, most in zip(tiles.axes, BLOCK_TILES, strict=True):
        parts = np.array_split(np.arange(len(axis)), -(-len(axis) // max(1, int(room * most))))
        edges.append(list(pairwise([*(axis[part[0]].start for part in parts), axis[-1].stop])))
    blocks = (overlap(Window.from_slices(*both), window) for both in product(*edges))
    return [Window(*map(int, block.flatten())) for block in blocks if block]


def _connect(address: str) -> Any:
    try:
        client = distributed.Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"No Dask scheduler answers at {address}; check SCHEDULER, or leave it empty."
        ) from error
    return client


def _results(
    client: Any, order: _Order, blocks: list[Window], feedback: Feedback
) -> Iterator[tuple[Window, dict[str, Floats]]]:
    """One block per worker is under way, so results never pile up, and none waits in a queue."""
    try:
        client.wait_for_workers(1, _WAIT_SECONDS)
        choice, lines = client.submit(order.choose, pure=False).result()
        for line in lines:
            feedback.info(line)
        waiting, running = iter(blocks), dict[Any, Window]()
        finished = distributed.as_completed(loop=client.loop)

        def hand_out() -> None:
            for block in islice(waiting, max(0, max(1, len(client.nthreads())) - len(running))):
                running[future := client.submit(order.predict, choice, block, pure=False)] = block
                finished.add(future)

        hand_out()
        for future in finished:
            block = running.pop(future)
            hand_out()
            yield block, future.result()
    except (TimeoutError, OSError, CancelledError, distributed.KilledWorker) as error:
        raise Refusal(
            f"The cluster at {order.job.scheduler} did not finish ({error}); check its workers, and "
            "run the job again to go on from its finished blocks."
        ) from error


@contextmanager
def on_cluster(
    task: Task, tiles: Plan, folder: Path, tally: Tally, feedback: Feedback
) -> Iterator[Generator[Piece]]:
    """The pieces of the outputs. The finished blocks in `folder` go when the context succeeds."""
    job = task.job
    job = replace(
        job, models=tuple(map(_absolute, job.models)), mask=job.mask and _absolute(job.mask)
    )
    order = _Order(_absolute(task.scene.raster.path), job, task.request, tiles, _identity(task))
    settings = job.bands, job.extent, job.precision, tiles.tile, tiles.overlap, tiles.blend
    key = repr(
        (order.source, order.identity, order.request, settings, list(map(stamp, task.files)))
    )
    kept = folder / f".terrasigma-blocks-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    blocks = _blocks(tiles, task.area(tiles)[0], task.products.bands)
    files = {block: kept / "{}_{}_{}_{}.npz".format(*block.flatten()) for block in blocks}
    todo = [block for block, file in files.items() if not file.exists()]
    if len(todo) < len(blocks):
        feedback.info(
            f"{len(blocks) - len(todo)} of {len(blocks)} blocks are there from an earlier run."
        )

    def piece(block: Window, arrays: dict[str, Floats]) -> Piece:
        tally.seen.append(arrays.pop("seen"))
        tally.tiles += int(arrays.pop("tiles"))
        return block, arrays

    def pieces() -> Generator[Piece]:
        for block in sorted(set(blocks) - set(todo), key=blocks.index):
            with np.load(files[block]) as saved:
                yield piece(block, dict(saved))
        for block, arrays in _results(client, order, todo, feedback):
            kept.mkdir(exist_ok=True)
            np.savez(kept / "partial.npz", allow_pickle=False, **arrays)
            os.replace(kept / "partial.npz", files[block])
            yield piece(block, arrays)

    with _connect(job.scheduler or "") as client:
        yield pieces()
    shutil.rmtree(kept, ignore_errors=True)
