"""A task: one scene, its ensemble and the layers to make. Any machine can open it from the job."""

from __future__ import annotations

from collections.abc import Generator

import numpy as np
from rasterio.windows import Window

from ...jobs.predict import PredictionOptions
from ..arrays import Floats
from ..feedback import Feedback
from ..pipeline import Pipeline
from ..rasters.grid import within
from ..rasters.reading import Raster
from ..runtimes.choice import Choice, choose, open_runtime
from .area import select
from .blocks import Area, BlockPredictor, Tally
from .ensemble import open_ensemble
from .plan import Plan
from .products import Products, Request
from .scene import Scene

Piece = tuple[Window, dict[str, Floats]]


class Task:
    def __init__(self, raster: Raster, job: PredictionOptions, request: Request) -> None:
        ensemble = open_ensemble(job.models, len(job.bands or raster.bands))
        self.job, self.request = job, request
        self.scene = Scene(raster, ensemble, job.bands)
        self.products = Products(self.scene, request)
        self.files = [*raster.files, *ensemble.files, (job.mask or "").partition("|")[0]]
        self._area: tuple[Window, Area | None] | None = None

    def area(self, tiles: Plan) -> tuple[Window, Area | None]:
        self._area = self._area or select(
            tiles.grid, self.job.extent, self.job.mask, self.scene.raster.name
        )
        return self._area

    def choose(self, tiles: Plan, feedback: Feedback) -> Choice:
        job, members = self.job, self.scene.ensemble.members
        choice = choose(
            self.products.network, self.scene, tiles, job.device, job.precision, feedback
        )
        feedback.info(
            f"Predicting {self.scene.raster.name} with {members} member{'s' * (members > 1)} on "
            f"{choice}; tiles of {tiles.tile[1]} × {tiles.tile[0]}, overlap {tiles.overlap}."
        )
        return choice

    def pieces(self, tiles: Plan, choice: Choice, block: Window, tally: Tally) -> Generator[Piece]:
        """The layers of any window of the outputs, piece by piece."""
        runtime = open_runtime(self.products.network, choice, tiles, self.scene.source.count)
        predictor = BlockPredictor(
            self.scene, tiles, runtime, self.products, self.area(tiles)[1], tally
        )
        for panel in predictor.panels(block):
            with Pipeline() as pipeline:
                yield from predictor.predict(panel, pipeline)

    def block(self, tiles: Plan, choice: Choice, block: Window, tally: Tally) -> dict[str, Floats]:
        """The same, as whole arrays."""
        size = block.height, block.width
        described = self.products.described.items()
        whole = {key: np.empty((len(layer.names), *size), np.float32) for key, layer in described}
        for piece, layers in self.pieces(tiles, choice, block, tally):
            for key, values in layers.items():
                whole[key][within(piece, block)] = values
        return whole
