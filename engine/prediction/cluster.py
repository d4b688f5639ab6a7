"""Predict on a Dask cluster. Workers compress their blocks too, so the client only joins them.

Finished blocks are kept beside the output until the job has succeeded, so an interrupted job goes
on from them. Dask redoes the blocks of a worker that is lost.
"""

from __future__ import annotations

import hashlib
import math
import os
import shutil
from collections.abc import Generator, Mapping
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import replace
from itertools import islice, pairwise, product
from pathlib import Path
from typing import Any

import distributed
import numpy as np
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ..feedback import Feedback
from ..rasters.grid import relative
from ..rasters.splicing import SplicingWriter
from ..rasters.writing import BLOCK
from .blocks import Tally
from .ensemble import stamp
from .plan import Plan
from .task import Task
from .worker import Order, Share, identity_of

BLOCK_TILES = 6, 12
"""Down and across a block. The tiles on its border are computed for its neighbours too."""

_ENOUGH_BLOCKS = 64
"""A scene that would have more gets larger blocks, up to twice as wide, which waste less."""

_BLOCK_VALUES = 64 << 20
_WAIT_SECONDS = 20

_SHARE_FORMAT = 2
"""Blocks that were kept in another format are made again."""


def _absolute(source: str) -> str:
    return os.path.abspath(source) if os.path.exists(source.partition("|")[0]) else source


def _blocks(tiles: Plan, window: Window, bands: int) -> list[Window]:
    """Of about one size, and made of whole blocks of the output files."""
    side = max(tiles.tile) * tiles.footprint.zoom
    pixels = side**2 * math.prod(BLOCK_TILES)
    wanted = np.clip(window.width * window.height / (_ENOUGH_BLOCKS * pixels), 1, 4)
    room = math.sqrt(min(wanted, _BLOCK_VALUES / (bands * pixels)))
    edges = []
    for (start, stop), most in zip(window.toranges(), BLOCK_TILES, strict=True):
        starts = np.arange(start, stop, BLOCK)
        count = min(len(starts), math.ceil((stop - start) / (side * max(1, room * most))))
        edges.append(pairwise([*(int(part[0]) for part in np.array_split(starts, count)), stop]))
    return [Window.from_slices(*both) for both in product(*edges)]


def _connect(address: str) -> Any:
    try:
        client = distributed.Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"No Dask scheduler answers at {address}; check SCHEDULER, or leave it empty."
        ) from error
    return client


def _results(client: Any, order: Order, blocks: list[Window]) -> Generator[tuple[Window, Share]]:
    """One block per worker is under way, so results never pile up, and none waits in a queue."""
    try:
        client.wait_for_workers(1, _WAIT_SECONDS)
        waiting, running = iter(blocks), dict[Any, Window]()
        finished = distributed.as_completed(loop=client.loop)

        def hand_out() -> None:
            for block in islice(waiting, max(0, max(1, len(client.nthreads())) - len(running))):
                running[future := client.submit(order.predict, block, pure=False)] = block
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


class Shares:
    """A task's blocks. The finished ones lie in a hidden folder within `folder`."""

    def __init__(self, task: Task, tiles: Plan, folder: Path) -> None:
        job, source, identity = task.job, _absolute(task.scene.raster.path), identity_of(task)
        job = replace(
            job, models=tuple(map(_absolute, job.models)), mask=job.mask and _absolute(job.mask)
        )
        numbers = _SHARE_FORMAT, job.device, job.precision, tiles.tile, tiles.overlap, tiles.blend
        inputs = source, identity, job.bands, job.extent, job.mask, list(map(stamp, task.files))
        key = hashlib.sha256(repr((inputs, task.request, numbers)).encode()).hexdigest()[:16]
        self._order = Order(source, job, task.request, tiles, identity, key)
        self._folder, self._window = folder / f".terrasigma-blocks-{key}", task.area(tiles)[0]
        self._files = {
            block: self._folder / "{}_{}_{}_{}.npz".format(*block.flatten())
            for block in _blocks(tiles, self._window, task.products.bands)
        }

    def _each(self, feedback: Feedback) -> Generator[tuple[Window, Share]]:
        there = {block: file for block, file in self._files.items() if file.exists()}
        if there:
            feedback.info(
                f"{len(there)} of {len(self._files)} blocks are there from an earlier run."
            )
        with _connect(self._order.job.scheduler or "") as client:
            for block, file in there.items():
                with np.load(file) as saved:
                    yield block, dict(saved)
            lacking = [block for block in self._files if block not in there]
            for block, share in _results(client, self._order, lacking):
                self._folder.mkdir(exist_ok=True)
                np.savez(self._folder / "partial.npz", allow_pickle=False, **share)
                os.replace(self._folder / "partial.npz", self._files[block])
                yield block, share

    def gather(self, writers: Mapping[str, SplicingWriter], feedback: Feedback) -> Tally:
        tally, said = Tally(), set[str]()
        with closing(self._each(feedback)) as shares:
            for done, (block, share) in enumerate(shares, 1):
                for line in share["log"].tolist():
                    if line not in said:
                        said.add(line)
                        feedback.info(line)
                for key, writer in writers.items():
                    writer.splice(relative(block, self._window), share[key].tobytes())
                tally.seen.append(share["seen"])
                tally.tiles.update(share["tiles"].tolist())
                tally.patched += share["patched"].tolist()
                feedback.progress(done / len(self._files))
        return tally

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
