"""From a tile's outputs to a job's layers: those of its family, and the applicability layer."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...jobs.errors import Refusal
from ...jobs.roles import APPLICABILITY
from ...models.format.card import Applicability
from ..families.family import LayerRequest
from ..io.tags import Layer
from ..support.arrays import Floats
from .scene import Scene


class TileOutputs:
    """Packs what a tile gives into one array for blending, and unpacks blended pixels to layers.

    The array holds the network's outputs, and after them the dissimilarity, if that is wanted.
    """

    def __init__(self, scene: Scene, request: LayerRequest, with_applicability: bool) -> None:
        ensemble = scene.ensemble
        self._maker = request.maker(ensemble.models, ensemble.name)
        self.tolerance = self._maker.tolerance
        self.graph = ensemble.graph(scene.channels, self._maker.outputs)
        self.layers = dict(self._maker.layers)
        """What each layer holds, by the key that `unpack` gives it."""
        self._channel_counts = dict(self.graph.footprint.channels)
        self._training_samples = _training_samples(scene) if with_applicability else []
        if with_applicability:
            self.layers[APPLICABILITY.name] = Layer(
                APPLICABILITY.name, [APPLICABILITY.name], [None]
            )
            self._channel_counts[APPLICABILITY.name] = 1
        self.channels = sum(self._channel_counts.values())
        self.bands = sum(len(layer.names) for layer in self.layers.values())

    def parts(self, outputs: Mapping[str, Floats], predictors: Floats) -> list[Floats]:
        """Return the arrays of one tile that are blended, in the order in which they are packed."""
        parts = [outputs[name] for name in self.graph.footprint.channels]
        if self._training_samples:
            from .dissimilarity import dissimilarity  # numba takes a third of a second to import.

            each = [dissimilarity(own, predictors[bands]) for own, bands in self._training_samples]
            parts.append(np.minimum.reduce(each)[None])
        return parts

    def check(self, packed: Floats) -> None:
        """Refuse a tile whose outputs are impossible."""
        self._maker.check(self._by_name(packed))

    def unpack(self, blended: Floats) -> dict[str, Floats]:
        """Return the layers of some blended pixels, each as (band, row, column)."""
        parts = self._by_name(blended)
        layers = self._maker.merge(parts)
        if self._training_samples:
            layers[APPLICABILITY.name] = parts[APPLICABILITY.name]
        return layers

    def _by_name(self, packed: Floats) -> dict[str, Floats]:
        ends = np.cumsum(list(self._channel_counts.values()))
        return dict(zip(self._channel_counts, np.split(packed, ends[:-1]), strict=True))


def _training_samples(scene: Scene) -> list[tuple[Applicability, list[int]]]:
    """Return each different set of training samples in the models, with the bands that it has."""
    found = []
    for model, channels in zip(scene.ensemble.models, scene.channels, strict=True):
        if model.card.applicability is None:
            raise Refusal(
                f"APPLICABILITY cannot be made, because {model.name} holds no samples of "
                "its training data; only models made by train do."
            )
        if (model.card.applicability, channels) not in found:
            found.append((model.card.applicability, channels))
    return found
