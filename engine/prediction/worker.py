"""What a worker of a cluster does: it predicts one part of the map at a time.

The worker opens the scene and the models itself, by the paths that the client sends.
"""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ..io.assumptions import assuming
from ..io.rasters.environment import gdal_environment
from ..io.rasters.reading import Content, Raster
from ..support.feedback import Feedback, Recorder
from .plan import Plan
from .precision import ChosenBackend
from .task import Order, Task

FinishedPart = dict[str, NDArray[Any]]
"""What a worker sends back for one part.

Each layer's key holds the bytes of a GeoTIFF. `log` holds the lines for the log, and `tiles`,
`patched` and `seen` hold the contents of the part's `Tally`.
"""

_one_at_a_time = threading.Lock()
"""A worker predicts one part at a time, because one part uses all of its cores."""

_last_choice: dict[str, tuple[ChosenBackend, list[str]]] = {}
"""The backend of the last job and the log of choosing it, by the job's key.

Machines differ, so each worker chooses its own backend.
"""


def identity_of(task: Task) -> tuple[str, str]:
    """Return a fingerprint of the task's scene, and one of its ensemble."""
    return task.fingerprint, task.outputs.graph.digest


@dataclass(frozen=True)
class Assignment:
    """What a worker needs to predict any part of the map."""

    sources: Sequence[str]
    """The predictors, and for a change those of the earlier date."""
    order: Order
    tiles: Plan
    identity: tuple[str, str]
    """What `identity_of` returned on the client. The worker must find the same."""
    key: str
    """A hash of everything that the results depend on."""

    def predict(self, part: Window) -> FinishedPart:
        """Predict one part of the map, and return its compressed layers, its log and its tally."""
        with (
            _one_at_a_time,
            gdal_environment(),
            assuming(self.order.settings.nodata, Feedback()),
            ExitStack() as stack,
        ):
            raster, *earlier = (
                stack.enter_context(Raster(own, Content.PREDICTORS)) for own in self.sources
            )
            task = Task(raster, self.order, *earlier)
            if identity_of(task) != self.identity:
                raise Refusal(
                    f"On a worker of the cluster, {raster.name} or the models differ from those on "
                    "this machine. Put them on a shared disk, and run the same version of "
                    "TerraSigma on all machines."
                )
            if self.key not in _last_choice:
                _last_choice.clear()
                recorder = Recorder()
                _last_choice[self.key] = task.choose_backend(self.tiles, recorder), recorder.lines
            chosen, log = _last_choice[self.key]
            with tempfile.TemporaryDirectory() as folder:
                paths = {key: Path(folder, f"{key}.tif") for key in task.outputs.layers}
                grid = self.tiles.grid.cropped(part)
                with task.open_writers(paths, grid, cog=False) as writers:
                    tally = task.write(self.tiles, chosen, part, writers, Feedback())
                files = {key: np.fromfile(path, np.uint8) for key, path in paths.items()}
        no_pixels = np.empty((task.scene.source.count, 0), np.float32)
        return {
            **files,
            "seen": np.concatenate([no_pixels, *tally.sampled_predictors], 1),
            "tiles": np.array(list(tally.tiles.elements())),
            "patched": np.array(tally.patched_shares),
            "log": np.array(log),
        }
