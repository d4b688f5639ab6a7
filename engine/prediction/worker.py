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
from ...jobs.predict import PredictionOptions
from ..feedback import Feedback, Recorder
from ..rasters.environment import gdal_environment
from ..rasters.reading import Raster
from ..rasters.writing import RasterWriter
from ..runtimes.choice import Choice
from .plan import Plan
from .products import Request
from .task import Task

Share = dict[str, NDArray[Any]]
"""A block's GeoTIFF of each layer, as bytes; its `log`; and the parts of its tally."""

_one_at_a_time = threading.Lock()
"""A block uses all of a worker's cores."""

_chosen: dict[str, tuple[Choice, list[str]]] = {}
"""For the last job, with its log. Machines differ, so each worker finds its own way to compute."""


def identity_of(task: Task) -> tuple[str, str]:
    """Of the scene and of the network."""
    return task.scene.raster.fingerprint(), task.products.network.digest


@dataclass(frozen=True)
class Order:
    """What a worker needs to do its part."""

    source: str
    job: PredictionOptions
    request: Request
    tiles: Plan
    identity: tuple[str, str]
    key: str
    """It changes with anything that the results depend on."""

    def predict(self, block: Window) -> Share:
        with _one_at_a_time, gdal_environment(), Raster(self.source) as raster:
            task = Task(raster, self.job, self.request)
            if identity_of(task) != self.identity:
                raise Refusal(
                    f"A worker sees another {raster.name} or other models than this machine; "
                    "put them on a shared disk, and run the same TerraSigma on all machines."
                )
            if self.key not in _chosen:
                _chosen.clear()
                recorder = Recorder()
                _chosen[self.key] = task.choose(self.tiles, recorder), recorder.lines
            choice, log = _chosen[self.key]
            with tempfile.TemporaryDirectory() as folder:
                paths = {key: Path(folder, f"{key}.tif") for key in task.products.described}
                grid = self.tiles.grid.cropped(block)
                with task.files_of(RasterWriter, paths, grid, cog=False) as writers:
                    tally = task.write(self.tiles, choice, block, writers, Feedback())
                files = {key: np.fromfile(path, np.uint8) for key, path in paths.items()}
        seen = np.concatenate([np.empty((task.scene.source.count, 0), np.float32), *tally.seen], 1)
        counts = {"tiles": list(tally.tiles.elements()), "patched": tally.patched, "log": log}
        return {**files, "seen": seen, **{key: np.array(own) for key, own in counts.items()}}
