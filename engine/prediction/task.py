"""A task: one scene, its ensemble and the layers to make. Any machine can open it from the job."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from ...jobs.predict import PredictionOptions
from ...models import card as cards
from ..arrays import Floats
from ..correlation.function import pooled
from ..feedback import Feedback
from ..layers import Tags, Writer
from ..names import file_name
from ..pipeline import Pipeline
from ..rasters.grid import Grid, relative, within
from ..rasters.reading import Raster
from ..rasters.writing import RasterWriter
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

    @contextmanager
    def files_of(
        self, kind: type[Writer], paths: Mapping[str, Path], grid: Grid, cog: bool
    ) -> Iterator[dict[str, Writer]]:
        """A writer for each layer, tagged with the scene and the ensemble."""
        raster, ensemble = self.scene.raster, self.scene.ensemble
        errors = pooled([model.card.errors for model in ensemble.models])
        tags = Tags(
            None,
            file_name(raster.path),
            raster.fingerprint(),
            str(ensemble.members),
            cards.encode(errors) if errors else None,
        )
        with ExitStack() as stack:
            writers = {}
            for key, layer in self.products.described.items():
                own = tags if key == layer.role else replace(tags, members="1")
                writers[key] = layer.open(kind, paths[key], grid, own, cog)
                stack.enter_context(writers[key])
            yield writers

    def write(
        self,
        tiles: Plan,
        choice: Choice,
        block: Window,
        writers: Mapping[str, RasterWriter],
        feedback: Feedback,
    ) -> Tally:
        """The same, into files that cover just that window."""
        tally, done = Tally(), 0
        with closing(self.pieces(tiles, choice, block, tally)) as pieces:
            for piece, layers in pieces:
                for key, writer in writers.items():
                    writer.write(relative(piece, block), layers[key])
                done += piece.width * piece.height
                feedback.progress(done / (block.width * block.height))
        return tally

    def block(self, tiles: Plan, choice: Choice, block: Window) -> dict[str, Floats]:
        """The same, as whole arrays."""
        size = block.height, block.width
        described = self.products.described.items()
        whole = {key: np.empty((len(layer.names), *size), np.float32) for key, layer in described}
        for piece, layers in self.pieces(tiles, choice, block, Tally()):
            for key, values in layers.items():
                whole[key][within(piece, block)] = values
        return whole
