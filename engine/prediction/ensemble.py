"""The members of all the models in a job, as one network that is loaded once."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations

from ...jobs.errors import Refusal
from ...jobs.limits import MAX_MEMBERS
from ...models.format.card import Card
from ...models.format.model import Model, joined_graph
from ...models.graphs.footprint import measure
from ...models.importers.loading import load
from ..backends.graph import EnsembleGraph
from ..data.bands import match_bands
from ..data.targets import are_alike, recognise
from ..io.legends import name_key
from ..io.rasters.pixel_sizes import COARSE_METRES, PixelSize
from ..io.rasters.reading import Raster
from ..support.threads import cores
from ..support.units import same_units


@dataclass(eq=False)
class Ensemble:
    """The models of a job, which are checked to fit together."""

    models: Sequence[Model]
    _graphs: dict[object, EnsembleGraph] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for first, model in combinations(self.models, 2):
            if difference := _difference(first.card, model.card):
                raise Refusal(
                    f"{model.name} and {first.name} differ in their {difference}, so they are not "
                    "members of one ensemble. Predict with each of them separately."
                )
        if self.members > MAX_MEMBERS:
            raise Refusal(f"MODELS hold {self.members} members; the limit is {MAX_MEMBERS}.")

    @property
    def name(self) -> str:
        """What messages call the ensemble."""
        others = len(self.models) - 1
        if others:
            return f"{self.models[0].name} (with {others} more)"
        return self.models[0].name

    @property
    def members(self) -> int:
        return sum(model.card.members for model in self.models)

    @property
    def pixel_size(self) -> PixelSize | None:
        """The pixel size that the models were trained at, or None if no model states it."""
        return next(filter(None, (_pixel_size(model.card) for model in self.models)), None)

    @property
    def cell(self) -> int:
        """The side of the map's pixels, in the pixels that the models take."""
        return self.models[0].card.cell

    @property
    def label_hashes(self) -> list[str]:
        """The hashes of the labels that any of the models was trained on."""
        trainings = filter(None, (model.card.training for model in self.models))
        return sorted({own for training in trainings for own in training.label_hashes})

    @property
    def files(self) -> list[str]:
        return [file for model in self.models for file in model.files]

    def select_bands(self, raster: Raster, chosen: Sequence[int] | None) -> list[list[int]]:
        """Make the raster read the bands that the models need, and return each model's channels.

        A model's channels are the positions of its bands among those that the raster now reads.
        """
        numbers_by_model = [
            match_bands(raster, [band.name for band in model.card.bands], chosen, model.name)
            for model in self.models
        ]
        raster.select(
            list(dict.fromkeys(number for numbers in numbers_by_model for number in numbers))
        )
        return [[raster.bands.index(number) for number in numbers] for numbers in numbers_by_model]

    def graph(self, channels: Sequence[Sequence[int]], outputs: dict[str, int]) -> EnsembleGraph:
        """Return one graph that runs all the members. The last graph is kept for the next scene.

        `channels` says where each model finds its bands in the input. If it goes through the models
        twice, they run twice. `outputs` names the tensors
        that the graph must give, each with its number of channels.
        """
        key = tuple(map(tuple, channels)), tuple(outputs)
        if key not in self._graphs:
            graph = joined_graph(
                [*self.models] * (len(channels) // len(self.models)), channels, list(outputs)
            )
            footprint = measure(graph, self.name, cores())
            if footprint.channels != outputs:
                raise Refusal(
                    f"The outputs of {self.name} do not match the description stored in it. "
                    "Copy, train or import the model again."
                )
            self._graphs = {key: EnsembleGraph(self.name, graph, footprint)}
        return self._graphs[key]


def _pixel_size(card: Card) -> PixelSize | None:
    """Return the pixel size that a model takes, or None if its card states none.

    A model that was made elsewhere states true metres, unless it may be one for a weather grid.
    """
    if card.pixel_size is None:
        return None
    is_stated_as_true = card.training is None and min(card.pixel_size) < COARSE_METRES
    return PixelSize(card.pixel_size, card.pixel_size_is_true or is_stated_as_true)


def _difference(first: Card, other: Card) -> str | None:
    """Return what keeps two models out of one ensemble, in words for a message, or None."""
    if first.classes or other.classes:
        codes_and_names = [
            [(c.code, name_key(c.name)) for c in own.classes] for own in (first, other)
        ]
        if codes_and_names[0] != codes_and_names[1]:
            return "classes"
    if len(first.targets) != len(other.targets):
        return "number of targets"
    if first.targets != other.targets:
        positions = recognise(first.targets, other.targets)
        if any(position != other_position for position, other_position in positions.items()):
            return "order of targets"
    for a, b in zip(first.targets, other.targets, strict=True):
        if not same_units(a.units, b.units):
            return f"units ({b.units} and {a.units})"
        if not are_alike(a, b):
            return f"target variables ({b.name} and {a.name})"
    if first.pixel_size and (size := _pixel_size(other)) and not size.fits(first.pixel_size):
        return "pixel size"
    return "maps' pixel size" if first.cell != other.cell else None


def file_stamp(path: str) -> object:
    """Return a value that changes whenever the file changes, or None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=1)
def _load(paths: tuple[str, ...], bands: int, as_classes: bool) -> tuple[Ensemble, list[object]]:
    """Load an ensemble, and return it with the stamps that its files have now."""
    ensemble = Ensemble([load(path, bands, as_classes) for path in paths])
    return ensemble, [file_stamp(file) for file in ensemble.files]


def open_ensemble(paths: Sequence[str], bands: int, as_classes: bool = False) -> Ensemble:
    """Return the ensemble of these model files, for a scene with this many bands.

    The last ensemble stays loaded until one of its files changes. `as_classes` is as in `load`.
    """
    if len(paths) > MAX_MEMBERS:
        raise Refusal(f"MODELS has {len(paths)} files; the limit is {MAX_MEMBERS}.")
    ensemble, stamps = _load(tuple(paths), bands, as_classes)
    if stamps != [file_stamp(file) for file in ensemble.files]:
        _load.cache_clear()
        ensemble, _ = _load(tuple(paths), bands, as_classes)
    return ensemble
