"""A cluster's worker. It opens the scene and the models itself, by the client's paths."""

from __future__ import annotations

import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ..io.rasters.environment import gdal_environment
from ..io.rasters.reading import Raster
from ..io.rasters.writing import RasterWriter
from ..support.feedback import Feedback, Recorder
from .plan import Plan
from .precision import ChosenBackend
from .task import Order, Task

FinishedPart = dict[str, NDArray[Any]]
"""What a worker sends back: a GeoTIFF of each layer as bytes, its `log`, and its tally."""

_one_at_a_time = threading.Lock()
"""One part uses all of a worker's cores."""

_chosen: dict[str, tuple[ChosenBackend, list[str]]] = {}
"""The last job's backend, with its log. Machines differ, so each worker chooses its own."""


def identity_of(task: Task) -> tuple[str, str]:
    """Return a fingerprint of the task's scene, and one of its ensemble."""
    return task.scene.raster.fingerprint(), task.outputs.graph.digest


@dataclass(frozen=True)
class Assignment:
    """What a worker needs to predict any part of the map."""

    source: str
    order: Order
    tiles: Plan
    identity: tuple[str, str]
    key: str
    """A hash of everything that the results depend on."""

    def predict(self, part: Window) -> FinishedPart:
        with _one_at_a_time, gdal_environment(), Raster(self.source) as raster:
            task = Task(raster, self.order)
            if identity_of(task) != self.identity:
                raise Refusal(
                    f"A worker sees another {raster.name} or other models than this machine; "
                    "put them on a shared disk, and run the same TerraSigma on all machines."
                )
            if self.key not in _chosen:
                _chosen.clear()
                recorder = Recorder()
                _chosen[self.key] = task.choose_backend(self.tiles, recorder), recorder.lines
            chosen, log = _chosen[self.key]
            with tempfile.TemporaryDirectory() as folder:
                paths = {key: Path(folder, f"{key}.tif") for key in task.outputs.layers}
                grid = self.tiles.grid.cropped(part)
                with task.open_writers(RasterWriter, paths, grid, cog=False) as writers:
                    tally = task.write(self.tiles, chosen, part, writers, Feedback())
                files = {key: np.fromfile(path, np.uint8) for key, path in paths.items()}
        seen = np.concatenate([np.empty((task.scene.source.count, 0), np.float32), *tally.seen], 1)
        counts = {"tiles": list(tally.tiles.elements()), "patched": tally.patched, "log": log}
        return {**files, "seen": seen, **{key: np.array(own) for key, own in counts.items()}}
