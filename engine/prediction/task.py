"""A task: one scene, its ensemble, and the layers to make. Any machine can open the same task."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec import structs
from rasterio.windows import Window

from ...jobs.kinds import split_layer
from ...models.format import card as cards
from ...models.format.card import Errors
from ..backends.opening import TileShape, open_runtime
from ..backends.runtime import Runtime
from ..families.family import LayerRequest
from ..io.fingerprints import fingerprint, first_band_fingerprint
from ..io.rasters.grid import Grid, relative, within
from ..io.rasters.reading import Raster
from ..io.rasters.writing import RasterWriter
from ..io.tags import Tags
from ..statistics.correlation.function import pooled
from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.names import counted, file_name
from ..support.threads import Pipeline
from .area import select
from .ensemble import open_ensemble
from .plan import Plan, plan
from .precision import ChosenBackend, choose_backend
from .scene import Scene
from .settings import PredictionSettings
from .tile_outputs import TileOutputs
from .windows import Area, Piece, Tally, WindowPredictor


@dataclass(frozen=True)
class Order:
    """Everything that defines a task, apart from its scene."""

    settings: PredictionSettings
    request: LayerRequest
    with_applicability: bool = False
    at_every_pixel: bool = False
    """Whether a model for cells gives the cell around every pixel, and not a map of cells."""
    as_classes: bool = False
    """Whether a segmentor for Deepness gives classes, and not its raw outputs."""


class Task:
    """A scene and an ensemble that are open, and ready to predict the layers of an order."""

    def __init__(self, raster: Raster, order: Order, earlier: Raster | None = None) -> None:
        """For a change, `raster` is the later date."""
        self.order = order
        self.settings = order.settings
        band_count = len(self.settings.bands or raster.bands)
        ensemble = open_ensemble(self.settings.models, band_count, order.as_classes)
        self.scene = Scene(raster, ensemble, self.settings.bands, earlier)
        self.outputs = TileOutputs(self.scene, order.request, order.with_applicability)
        self.files = [
            *(file for own in self.scene.dates for file in own.files),
            *ensemble.files,
            split_layer(self.settings.mask or "")[0],
        ]
        """The files that the task reads, and that no output may replace."""
        self._area: tuple[Window, Area | None] | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the scene's pixels, on all its dates."""
        return "".join(map(fingerprint, self.scene.dates))

    @cached_property
    def _unlike_share(self) -> str | None:
        """The share of the scene's samples that is unlike any label, as the text of a tag."""
        if not (self.outputs.with_unlikeness and self.scene.has_samples):
            return None
        _, unlikeness = self.scene.compare(self.scene.sample_pixels(), is_exact=False)
        return f"{(unlikeness > 0).mean():.3f}"

    def plan(self, shrink: int = 1) -> Plan:
        """Lay out the tiles. `shrink` divides their side, for when memory has run out."""
        cell = 1 if self.order.at_every_pixel else self.scene.ensemble.cell
        return plan(self.scene, self.outputs.graph.footprint, self.settings, cell, shrink)

    def area(self, tiles: Plan) -> tuple[Window, Area | None]:
        """Return the window that the outputs cover, and which of its pixels are wanted."""
        if self._area is None:
            extent = self.settings.extent
            mask = self.settings.mask
            self._area = select(tiles.grid, extent, mask, self.scene.raster.name)
        return self._area

    def choose_backend(self, tiles: Plan, feedback: Feedback) -> ChosenBackend:
        """Choose the backend for these tiles, and say in the log how the scene is predicted."""
        chosen = choose_backend(self.outputs, self.scene, tiles, self.settings, feedback)
        members = counted(self.scene.ensemble.members, "member")
        height, width = tiles.tile
        feedback.info(
            f"Predicting {self.scene.raster.name} with {members} on {chosen}; "
            f"it uses tiles of {width} × {height} pixels, with an overlap of {tiles.overlap}."
        )
        return chosen

    def runtime(self, tiles: Plan, chosen: ChosenBackend) -> Runtime:
        """Return the ensemble, ready to run on these tiles."""
        shape = TileShape(self.scene.source.count, tiles.tile, tiles.overlap, tiles.count)
        graph = self.outputs.graph
        tolerance = self.outputs.tolerance
        return open_runtime(graph, chosen.backend, chosen.calibration, tolerance, shape)

    @contextmanager
    def open_writers(
        self, paths: Mapping[str, Path], grid: Grid, cog: bool
    ) -> Iterator[dict[str, RasterWriter]]:
        """Open a file for each layer, tagged with the scene and the ensemble."""
        raster = self.scene.raster
        ensemble = self.scene.ensemble
        errors = pooled([model.card.errors for model in ensemble.models])
        earlier = self.scene.dates[1:]
        if errors and earlier:
            errors = [
                Errors(own.unit, own.change or own.ensemble, own.change or own.member)
                for own in errors
            ]
        training = ensemble.models[0].card.training
        tags = Tags(
            scene=file_name(raster.path),
            scene_id=first_band_fingerprint(raster),
            scene_hash=self.fingerprint,
            before=file_name(earlier[0].path) if earlier else None,
            training=cards.encode(structs.replace(training, label_hashes=[])) if training else None,
            unlike_share=self._unlike_share,
            members=str(ensemble.members),
            label_hashes=" ".join(ensemble.label_hashes),
            errors=cards.encode(errors) if errors else None,
        )
        with ExitStack() as stack:
            writers = {}
            for key, layer in self.outputs.layers.items():
                is_of_one_member = key != layer.role
                layer_tags = replace(tags, members="1") if is_of_one_member else tags
                writers[key] = layer.open(paths[key], grid, layer_tags, cog)
                stack.enter_context(writers[key])
            yield writers

    def write(
        self,
        tiles: Plan,
        chosen: ChosenBackend,
        window: Window,
        writers: Mapping[str, RasterWriter],
        feedback: Feedback,
    ) -> Tally:
        """Predict a window, and write each layer into a file that covers just that window."""
        tally = Tally()
        done, total = 0, window.width * window.height * self.outputs.bands
        with closing(self._pieces(tiles, chosen, window, tally)) as pieces:
            for piece, layers in pieces:
                for key, first, values in layers:
                    writers[key].write(relative(piece, window), values, first)
                    done += values.size
                feedback.progress(done / total)
        return tally

    def arrays(self, tiles: Plan, chosen: ChosenBackend, window: Window) -> dict[str, Floats]:
        """Predict a window, and return each layer as one array."""
        layer_arrays = {
            key: np.empty((len(layer.names), window.height, window.width), np.float32)
            for key, layer in self.outputs.layers.items()
        }
        for piece, layers in self._pieces(tiles, chosen, window, Tally()):
            for key, first, values in layers:
                layer_arrays[key][first : first + len(values)][within(piece, window)] = values
        return layer_arrays

    def _pieces(
        self, tiles: Plan, chosen: ChosenBackend, window: Window, tally: Tally
    ) -> Generator[Piece]:
        """Predict a window, and yield its layers piece by piece."""
        runtime = self.runtime(tiles, chosen)
        _, area = self.area(tiles)
        predictor = WindowPredictor(self.scene, tiles, runtime, self.outputs, area, tally)
        for panel in predictor.panels(window):
            with Pipeline() as pipeline:
                yield from predictor.predict(panel, pipeline)
