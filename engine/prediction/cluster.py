"""Predict on a Dask cluster. The workers also compress their parts, so the client only joins them.

Finished parts are kept beside the output until the job has succeeded, so that an interrupted job
can continue from them. Dask redoes the parts of a worker that is lost.
"""

from __future__ import annotations

import hashlib
import io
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
from ..io.rasters.chunks import CHUNK
from ..io.rasters.grid import relative
from ..io.rasters.writing import RasterWriter
from ..support.feedback import Feedback
from ..support.seals import read_sealed, write_sealed
from .ensemble import file_stamp
from .plan import Plan
from .task import Task
from .windows import Tally
from .worker import Assignment, FinishedPart, identity_of

PART_TILES = 6, 12
"""The usual height and width of a part, in tiles.

The tiles on a part's border are computed again for its neighbours, so larger parts waste less.
"""

_ENOUGH_PARTS = 64
"""A scene that would have more parts than this gets larger parts instead."""

_MOST_AREA_FACTOR = 4
"""A part covers at most this many times its usual area."""

_PART_VALUES = 64 << 20
"""A part holds at most about this many values, in all the output bands together."""

_WAIT_SECONDS = 20
"""How long the client waits for the scheduler, and then for the first worker."""

_PART_FORMAT = 3
"""The version of the format of saved parts. Parts that were saved in another are made again."""


def _absolute(source: str) -> str:
    """Return a source with an absolute path if it is a local file, and otherwise unchanged."""
    return os.path.abspath(source) if os.path.exists(source.partition("|")[0]) else source


def _split_into_parts(tiles: Plan, window: Window, bands: int) -> list[Window]:
    """Split a window into parts of about equal size, made of whole chunks of the output files."""
    side = max(tiles.tile) * tiles.footprint.zoom / tiles.cell
    usual_pixels = side**2 * math.prod(PART_TILES)
    area_factor = np.clip(
        window.width * window.height / (_ENOUGH_PARTS * usual_pixels), 1, _MOST_AREA_FACTOR
    )
    side_factor = math.sqrt(min(area_factor, _PART_VALUES / (bands * usual_pixels)))
    # A part is smaller than a tile only if it would otherwise hold far too many values.
    shortest = min(side, math.sqrt(_MOST_AREA_FACTOR * _PART_VALUES / bands))
    ranges_by_axis = []
    for (start, stop), usual_tiles in zip(window.toranges(), PART_TILES, strict=True):
        chunk_starts = np.arange(start, stop, CHUNK)
        part_length = max(shortest, side * side_factor * usual_tiles)
        count = min(len(chunk_starts), math.ceil((stop - start) / part_length))
        part_starts = [int(chunks[0]) for chunks in np.array_split(chunk_starts, count)]
        ranges_by_axis.append(pairwise([*part_starts, stop]))
    return [Window.from_slices(rows, columns) for rows, columns in product(*ranges_by_axis)]


def _connect(address: str) -> Any:
    try:
        client = distributed.Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"No Dask scheduler answers at {address}; check SCHEDULER, or leave it empty."
        ) from error
    return client


def _predict_on_workers(
    client: Any, assignment: Assignment, parts: list[Window]
) -> Generator[tuple[Window, FinishedPart]]:
    """Have the workers predict the parts, and yield each part with its result when it is finished.

    Only one part for each worker is submitted at a time, so that results never pile up and no part
    waits in a queue.
    """
    try:
        client.wait_for_workers(1, _WAIT_SECONDS)
        waiting = iter(parts)
        running = dict[Any, Window]()
        finished = distributed.as_completed(loop=client.loop)

        def hand_out() -> None:
            workers = max(1, len(client.nthreads()))
            idle_workers = max(0, workers - len(running))
            for part in islice(waiting, idle_workers):
                future = client.submit(assignment.predict, part, pure=False)
                running[future] = part
                finished.add(future)

        hand_out()
        for future in finished:
            part = running.pop(future)
            hand_out()
            yield part, future.result()
    except (TimeoutError, OSError, CancelledError, distributed.KilledWorker) as error:
        raise Refusal(
            f"The cluster at {assignment.order.settings.scheduler} did not finish ({error}); check "
            "its workers, and run the job again to continue from its finished parts."
        ) from error


class ClusterParts:
    """The parts of a task. Finished parts are saved in a hidden folder inside `folder`."""

    def __init__(self, task: Task, tiles: Plan, folder: Path) -> None:
        sources = [_absolute(own.path) for own in task.scene.dates]
        identity = identity_of(task)
        models = tuple(map(_absolute, task.settings.models))
        mask = task.settings.mask
        if mask:
            mask = _absolute(mask)
        settings = replace(task.settings, models=models, mask=mask)
        order = replace(task.order, settings=settings)
        # The key leaves out the scheduler and the outputs' format, which do not change the parts.
        order_for_key = replace(order, settings=replace(settings, scheduler=None, cog=False))
        inputs = sources, identity, list(map(file_stamp, task.files)), tiles.tile, tiles.overlap
        description = repr((_PART_FORMAT, inputs, order_for_key))
        key = hashlib.sha256(description.encode()).hexdigest()[:16]
        self._assignment = Assignment(sources, order, tiles, identity, key)
        self._folder = folder / f".terrasigma-parts-{key}"
        self._window = task.area(tiles)[0]
        self._files = {
            part: self._folder / "{}_{}_{}_{}.npz".format(*part.flatten())
            for part in _split_into_parts(tiles, self._window, task.outputs.bands)
        }

    def _finished_parts(self, feedback: Feedback) -> Generator[tuple[Window, FinishedPart]]:
        """Yield every part with its result: first the saved ones, then those of the cluster."""
        with _connect(self._assignment.order.settings.scheduler or "") as client:
            missing = []
            for part, file in self._files.items():
                if content := read_sealed(file):
                    yield part, dict(np.load(io.BytesIO(content)))
                else:
                    missing.append(part)
            if saved := len(self._files) - len(missing):
                feedback.info(f"{saved} of {len(self._files)} parts are there from an earlier run.")
            for part, result in _predict_on_workers(client, self._assignment, missing):
                self._folder.mkdir(exist_ok=True)
                with io.BytesIO() as packed:
                    np.savez(packed, allow_pickle=False, **result)
                    write_sealed(self._files[part], packed.getvalue())
                yield part, result

    def gather(self, writers: Mapping[str, RasterWriter], feedback: Feedback) -> Tally:
        """Join all the parts into the writers' files, and return their combined tally."""
        tally = Tally()
        logged_lines = set[str]()
        with closing(self._finished_parts(feedback)) as finished:
            for done, (part, result) in enumerate(finished, 1):
                for line in result["log"].tolist():
                    if line not in logged_lines:
                        logged_lines.add(line)
                        feedback.info(line)
                for key, writer in writers.items():
                    writer.splice(relative(part, self._window), result[key].tobytes())
                tally.sampled_predictors.append(result["seen"])
                tally.tiles.update(result["tiles"].tolist())
                tally.patched_shares += result["patched"].tolist()
                feedback.progress(done / len(self._files))
        return tally

    def remove(self) -> None:
        """Delete the saved parts."""
        shutil.rmtree(self._folder, ignore_errors=True)
