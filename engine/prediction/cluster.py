"""Predict on a Dask cluster. Workers compress their parts too, so the client only joins them.

Finished parts are kept beside the output until the job has succeeded, so an interrupted job goes
on from them. Dask redoes the parts of a worker that is lost.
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
from ..io.rasters.grid import relative
from ..io.rasters.splicing import SplicingWriter
from ..io.rasters.writing import CHUNK
from ..support.feedback import Feedback
from .ensemble import stamp
from .plan import Plan
from .task import Task
from .windows import Tally
from .worker import Assignment, FinishedPart, identity_of

PART_TILES = 6, 12
"""Down and across a part. The tiles on its border are computed for its neighbours too."""

_ENOUGH_PARTS = 64
"""A scene that would have more gets larger parts, up to twice as wide, which waste less."""

_PART_VALUES = 64 << 20
_WAIT_SECONDS = 20

_PART_FORMAT = 2
"""Parts that were kept in another format are made again."""


def _absolute(source: str) -> str:
    return os.path.abspath(source) if os.path.exists(source.partition("|")[0]) else source


def _parts(tiles: Plan, window: Window, bands: int) -> list[Window]:
    """Of about one size, and made of whole chunks of the output files."""
    side = max(tiles.tile) * tiles.footprint.zoom
    pixels = side**2 * math.prod(PART_TILES)
    wanted = np.clip(window.width * window.height / (_ENOUGH_PARTS * pixels), 1, 4)
    room = math.sqrt(min(wanted, _PART_VALUES / (bands * pixels)))
    edges = []
    for (start, stop), most in zip(window.toranges(), PART_TILES, strict=True):
        starts = np.arange(start, stop, CHUNK)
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


def _results(
    client: Any, assignment: Assignment, parts: list[Window]
) -> Generator[tuple[Window, FinishedPart]]:
    """One part per worker is under way, so results never pile up, and none waits in a queue."""
    try:
        client.wait_for_workers(1, _WAIT_SECONDS)
        waiting, running = iter(parts), dict[Any, Window]()
        finished = distributed.as_completed(loop=client.loop)

        def hand_out() -> None:
            for part in islice(waiting, max(0, max(1, len(client.nthreads())) - len(running))):
                running[future := client.submit(assignment.predict, part, pure=False)] = part
                finished.add(future)

        hand_out()
        for future in finished:
            part = running.pop(future)
            hand_out()
            yield part, future.result()
    except (TimeoutError, OSError, CancelledError, distributed.KilledWorker) as error:
        raise Refusal(
            f"The cluster at {assignment.order.settings.scheduler} did not finish ({error}); check "
            "its workers, and run the job again to go on from its finished parts."
        ) from error


class ClusterParts:
    """A task's parts. The finished ones lie in a hidden folder within `folder`."""

    def __init__(self, task: Task, tiles: Plan, folder: Path) -> None:
        source, identity = _absolute(task.scene.raster.path), identity_of(task)
        models, mask = tuple(map(_absolute, task.settings.models)), task.settings.mask
        settings = replace(task.settings, models=models, mask=mask and _absolute(mask))
        order = replace(task.order, settings=settings)
        # Another scheduler gives the same parts, and so does another format of the finished files.
        same_parts = replace(order, settings=replace(settings, scheduler=None, cog=False))
        inputs = source, identity, list(map(stamp, task.files)), tiles.tile, tiles.overlap
        key = hashlib.sha256(repr((_PART_FORMAT, inputs, same_parts)).encode()).hexdigest()[:16]
        self._assignment = Assignment(source, order, tiles, identity, key)
        self._folder, self._window = folder / f".terrasigma-parts-{key}", task.area(tiles)[0]
        self._files = {
            part: self._folder / "{}_{}_{}_{}.npz".format(*part.flatten())
            for part in _parts(tiles, self._window, task.outputs.bands)
        }

    def _each(self, feedback: Feedback) -> Generator[tuple[Window, FinishedPart]]:
        there = {part: file for part, file in self._files.items() if file.exists()}
        if there:
            feedback.info(
                f"{len(there)} of {len(self._files)} parts are there from an earlier run."
            )
        with _connect(self._assignment.order.settings.scheduler or "") as client:
            for part, file in there.items():
                with np.load(file) as saved:
                    yield part, dict(saved)
            lacking = [part for part in self._files if part not in there]
            for part, result in _results(client, self._assignment, lacking):
                self._folder.mkdir(exist_ok=True)
                np.savez(self._folder / "partial.npz", allow_pickle=False, **result)
                os.replace(self._folder / "partial.npz", self._files[part])
                yield part, result

    def gather(self, writers: Mapping[str, SplicingWriter], feedback: Feedback) -> Tally:
        tally, said = Tally(), set[str]()
        with closing(self._each(feedback)) as finished:
            for done, (part, result) in enumerate(finished, 1):
                for line in result["log"].tolist():
                    if line not in said:
                        said.add(line)
                        feedback.info(line)
                for key, writer in writers.items():
                    writer.splice(relative(part, self._window), result[key].tobytes())
                tally.seen.append(result["seen"])
                tally.tiles.update(result["tiles"].tolist())
                tally.patched += result["patched"].tolist()
                feedback.progress(done / len(self._files))
        return tally

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
