"""The layers of a class map, and how the members' probabilities are merged into them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ....jobs import roles
from ....jobs.errors import Refusal
from ....models.format.model import Model
from ....models.graphs.tensors import MEANS
from ...backends.tolerance import Compared
from ...io.legends import Legend
from ...io.tags import Layer
from ...support.arrays import Floats
from ..family import check_members

SD_SHARE, LEAST_ALLOWED = 0.05, 0.01
"""A faster precision may move a probability p by this share of √(p (1 − p)), or else by this much."""

_CLASSES, _PROBABILITIES = roles.CLASSES.name, roles.PROBABILITIES.name
_CONFIDENCE, _EPISTEMIC = roles.CONFIDENCE.name, roles.EPISTEMIC.name

_MEMBER_ENTROPY = "member_entropy"


def _entropy(probabilities: Floats) -> Floats:
    """Return the sum of −p log₂ p over the channels, as one channel."""
    logs = np.log2(np.maximum(probabilities, 1e-30))
    entropy: Floats = -np.einsum("cij,cij->ij", probabilities, logs)[None]
    return entropy


def _averaged(probabilities: Floats, members: int) -> Floats:
    average: Floats = probabilities.reshape(members, -1, *probabilities.shape[1:]).mean(axis=0)
    return average


@dataclass(frozen=True)
class ClassTolerance:
    """Gives an ensemble's probabilities, and how far each may be moved."""

    members: int

    def __call__(self, outputs: Mapping[str, Floats]) -> Compared:
        average = _averaged(outputs[MEANS], self.members)
        sd = np.sqrt((average * (1 - average)).clip(0))
        return Compared(average, np.maximum(SD_SHARE * sd, LEAST_ALLOWED))


@dataclass(frozen=True)
class ClassRequest:
    """The layers of a class map that a job asks for. This is a `family.LayerRequest`."""

    roles: Sequence[str]

    def maker(self, models: Sequence[Model], name: str) -> ClassLayers:
        return ClassLayers(self.roles, models)


class ClassLayers:
    """Merges the members' probabilities into the requested layers. This is a `family.LayerMaker`.

    Only their average is blended across tiles, and their mean entropy if that is needed.
    """

    def __init__(self, wanted: Sequence[str], models: Sequence[Model]) -> None:
        for model in models:
            if not model.card.classes:
                raise Refusal(
                    f"{model.name} does not say that it tells classes apart. Run a model of numbers "
                    "with “Predict” (predict). Convert a segmentation model with “Import a model” "
                    "(importmodel), and set CLASS_OUTPUT."
                )
        self._members = sum(model.card.members for model in models)
        check_members(wanted, self._members)
        legend = Legend()
        for own in models[0].card.classes:
            legend.add(own.code, own.name, own.colour)
        classes = legend.classes(own.code for own in models[0].card.classes)
        self._wanted = wanted
        self.tolerance = ClassTolerance(self._members)
        self.outputs = {MEANS: self._members * len(classes)}
        self.condensed = {_PROBABILITIES: len(classes)}
        if _EPISTEMIC in wanted:
            self.condensed[_MEMBER_ENTROPY] = 1
        described = {
            _CLASSES: Layer(_CLASSES, ["class"], [None], classes=classes),
            _PROBABILITIES: Layer(
                _PROBABILITIES,
                [f"P({own.name})" for own in classes],
                [None] * len(classes),
                [
                    {str(roles.PROBABILITIES.band_tag): str(own.code), "TARGET": str(n)}
                    for n, own in enumerate(classes, 1)
                ],
            ),
            _CONFIDENCE: Layer(_CONFIDENCE, [_CONFIDENCE], [None]),
            _EPISTEMIC: Layer(_EPISTEMIC, ["mutual information"], ["bits"]),
        }
        self.layers = {role: described[role] for role in wanted}
        self._code_of_rank = np.array([np.nan, *(own.code for own in classes[::-1])], np.float32)

    def condense(self, outputs: Mapping[str, Floats]) -> list[Floats]:
        parts = [_averaged(outputs[MEANS], self._members)]
        if _MEMBER_ENTROPY in self.condensed:
            parts.append(_entropy(outputs[MEANS]) / self._members)
        return parts

    def check(self, outputs: Mapping[str, Floats]) -> None:
        """Accept all outputs, because a model's graph ends in probabilities."""

    def merge(self, outputs: Mapping[str, Floats]) -> dict[str, Floats]:
        probabilities = outputs[_PROBABILITIES]
        confidence = probabilities.max(axis=0, keepdims=True)
        # This finds the first likeliest class several times as fast as `argmax`, and 0 for NaN.
        ranks = np.arange(len(probabilities), 0, -1, dtype=np.uint8)[:, None, None]
        likeliest = ((probabilities == confidence).view(np.uint8) * ranks).max(
            axis=0, keepdims=True
        )
        layers = {_CLASSES: self._code_of_rank.take(likeliest), _CONFIDENCE: confidence.clip(0, 1)}
        if _PROBABILITIES in self._wanted:
            layers[_PROBABILITIES] = probabilities.clip(0, 1)
        if _EPISTEMIC in self._wanted:
            layers[_EPISTEMIC] = (_entropy(probabilities) - outputs[_MEMBER_ENTROPY]).clip(0)
        return {role: layers[role] for role in self._wanted}
