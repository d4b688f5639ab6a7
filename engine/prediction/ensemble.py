"""The members of all the models in a job, as one network that is loaded once."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ...jobs.errors import Refusal
from ...jobs.limits import MAX_MEMBERS
from ...models.format.card import Card
from ...models.format.model import Model, joined_graph
from ...models.graphs.footprint import measure
from ...models.importers.loading import load
from ..backends.graph import EnsembleGraph
from ..data.bands import match_bands
from ..io.rasters.reading import Raster
from ..io.rasters.resampling import TOLERANCE
from ..support.threads import cores


@dataclass(eq=False)
class Ensemble:
    models: Sequence[Model]
    _graphs: dict[object, EnsembleGraph] = field(default_factory=dict)

    def __post_init__(self) -> None:
        first = self.models[0]
        for model in self.models[1:]:
            if difference := _difference(first.card, model.card):
                raise Refusal(
                    f"{model.name} and {first.name} differ in their {difference}, so they are not "
                    "members of one ensemble; predict with each on its own."
                )
        if self.members > MAX_MEMBERS:
            raise Refusal(f"MODELS hold {self.members} members; the limit is {MAX_MEMBERS}.")

    @property
    def name(self) -> str:
        others = len(self.models) - 1
        return self.models[0].name + f" (with {others} more)" * bool(others)

    @property
    def members(self) -> int:
        return sum(model.card.members for model in self.models)

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        return next((m.card.pixel_size for m in self.models if m.card.pixel_size), None)

    @property
    def files(self) -> list[str]:
        return [file for model in self.models for file in model.files]

    def select_bands(self, raster: Raster, chosen: Sequence[int] | None) -> list[list[int]]:
        """Make the raster read what any model needs; return where each model finds its bands."""
        wanted = [
            match_bands(raster, [band.name for band in model.card.bands], chosen, model.name)
            for model in self.models
        ]
        raster.select(list(dict.fromkeys(number for own in wanted for number in own)))
        return [[raster.bands.index(number) for number in own] for own in wanted]

    def graph(self, channels: Sequence[Sequence[int]], outputs: dict[str, int]) -> EnsembleGraph:
        """Return one graph of all members that gives these `outputs`, with so many channels each.

        `channels` says where each model finds its bands. The last graph is kept for the next scene.
        """
        key = tuple(map(tuple, channels)), tuple(outputs)
        if key not in self._graphs:
            graph = joined_graph(self.models, channels, list(outputs))
            footprint = measure(graph, self.name, cores())
            if footprint.channels != outputs:
                raise Refusal(
                    f"The outputs of {self.name} do not fit its card; "
                    "copy, train or import the model again."
                )
            self._graphs = {key: EnsembleGraph(self.name, graph, footprint)}
        return self._graphs[key]


def _difference(first: Card, other: Card) -> str | None:
    if len(first.targets) != len(other.targets):
        return "number of targets"
    for a, b in zip(first.targets, other.targets, strict=True):
        if a.units and b.units and a.units != b.units:
            return f"units ({b.units} and {a.units})"
    names = [[target.name for target in card.targets] for card in (first, other)]
    if names[0] != names[1] and set(names[0]) == set(names[1]):
        return "order of targets"
    sizes = zip(first.pixel_size or (), other.pixel_size or (), strict=False)
    return "pixel size" if any(abs(a / b - 1) > TOLERANCE for a, b in sizes) else None


def stamp(path: str) -> object:
    """It changes when the file does."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=1)
def _load(paths: tuple[str, ...], bands: int) -> tuple[Ensemble, list[object]]:
    ensemble = Ensemble([load(path, bands) for path in paths])
    return ensemble, [stamp(file) for file in ensemble.files]


def open_ensemble(paths: Sequence[str], bands: int) -> Ensemble:
    """The last ensemble stays loaded, until one of its files changes."""
    if len(paths) > MAX_MEMBERS:
        raise Refusal(f"MODELS has {len(paths)} files; the limit is {MAX_MEMBERS}.")
    ensemble, stamps = _load(tuple(paths), bands)
    if stamps != [stamp(file) for file in ensemble.files]:
        _load.cache_clear()
        ensemble, _ = _load(tuple(paths), bands)
    return ensemble
