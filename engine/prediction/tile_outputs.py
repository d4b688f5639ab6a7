"""Turn the network's outputs into a job's layers: the family's, and the applicability layer."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress

import numpy as np

from ...jobs.errors import Refusal
from ...jobs.roles import APPLICABILITY
from ..families.family import (
    UNLIKENESS,
    BandGroup,
    Bands,
    Condenses,
    DoubtsUnlikeGround,
    HasBandGroups,
    LayerRequest,
)
from ..io.tags import Layer
from ..support.arrays import Floats
from .scene import Scene


class TileOutputs:
    """Packs a tile's results into one array for blending, and unpacks blended pixels into layers.

    The array holds the network's outputs, and after them the dissimilarity and the unlikeness, if
    those are wanted.
    """

    def __init__(self, scene: Scene, request: LayerRequest, with_applicability: bool) -> None:
        ensemble = scene.ensemble
        self._maker = request.maker(ensemble.models, ensemble.name)
        self.tolerance = self._maker.tolerance
        self.graph = ensemble.graph([own.channels for own in scene.readings], self._maker.outputs)
        self.layers = dict(self._maker.layers)
        """What each layer holds, by the key that `unpack` gives it."""
        self._channel_counts = dict(self.graph.footprint.channels)
        self._condense = None
        if isinstance(self._maker, Condenses):
            self._condense = self._maker.condense
            self._channel_counts = dict(self._maker.condensed)
        self._scene = scene
        self._with_applicability = with_applicability
        if with_applicability:
            _check_applicability(scene)
            self.layers[APPLICABILITY.name] = Layer(
                APPLICABILITY.name, [APPLICABILITY.name], [None]
            )
            self._channel_counts[APPLICABILITY.name] = 1
        self.with_unlikeness = (
            isinstance(self._maker, DoubtsUnlikeGround)
            and self._maker.needs_unlikeness
            and any(area.unlike_ramp for area, _ in scene.training_areas)
        )
        if self.with_unlikeness:
            self._channel_counts[UNLIKENESS] = 1
        self.channels = sum(self._channel_counts.values())
        """The number of channels in the packed array."""
        self.bands = sum(len(layer.names) for layer in self.layers.values())
        """The number of bands in all the layers together."""
        self.groups: list[BandGroup] = [self._merge]
        """The functions that `unpack` takes. Together they make all the bands."""
        if isinstance(self._maker, HasBandGroups):
            self.groups += self._maker.band_groups

    def blended_outputs(self, outputs: Mapping[str, Floats]) -> list[Floats]:
        """Return the arrays that are packed first, from the network's outputs for one tile."""
        return self._condense(outputs) if self._condense else list(outputs.values())

    def measures(self, predictors: Floats) -> list[Floats]:
        """Return the arrays of one tile that are packed after the network's outputs."""
        are_wanted = self._with_applicability, self.with_unlikeness
        if not any(are_wanted):
            return []
        from .dissimilarity import in_cells  # numba takes a third of a second to import.

        measures = self._scene.compare(predictors, self._with_applicability)
        return [in_cells(own, self._scene.ensemble.cell) for own in compress(measures, are_wanted)]

    def check(self, packed: Floats) -> None:
        """Refuse a tile whose outputs are impossible."""
        self._maker.check(self._by_name(packed))

    def unpack(self, blended: Floats, group: BandGroup) -> list[Bands]:
        """Return one group of the layers' bands at some blended pixels."""
        return group(self._by_name(blended))

    def _merge(self, parts: Mapping[str, Floats]) -> list[Bands]:
        """Return the layers that are made with all their bands at once."""
        layers = self._maker.merge(parts)
        if self._with_applicability:
            layers[APPLICABILITY.name] = parts[APPLICABILITY.name]
        return [Bands(key, 0, values) for key, values in layers.items()]

    def _by_name(self, packed: Floats) -> dict[str, Floats]:
        """Split a packed array into its named parts."""
        ends = np.cumsum(list(self._channel_counts.values()))
        return dict(zip(self._channel_counts, np.split(packed, ends[:-1]), strict=True))


def _check_applicability(scene: Scene) -> None:
    for model in scene.ensemble.models:
        if model.card.applicability is None:
            raise Refusal(
                f"APPLICABILITY cannot be made, because {model.name} holds no samples of "
                "its training data. Only models that were trained in TerraSigma hold them."
            )
