"""The layers of a change between two dates. Every member predicts both, and gives its own difference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs
from scipy.special import ndtr

from ....jobs import roles
from ....jobs.errors import Refusal
from ....models.format.model import Model, ensemble_targets
from ....models.graphs.tensors import MEANS, VARIANCES
from ...backends.tolerance import Compared
from ...io.tags import Layer
from ...statistics.correlation.function import pooled
from ...statistics.moments import change_variance, merge_moments
from ...support.arrays import Floats
from ..family import UNLIKENESS
from .mapping import (
    RegressionLayers,
    RegressionRequest,
    RegressionTolerance,
    by_member,
    moment_layer,
    variance_count,
)

_LOSS = roles.LOSS_PROBABILITY.name


def persistences(models: Sequence[Model]) -> list[float | None]:
    """Return how the errors of each target with a variance persist, or None where that is unknown."""
    errors = pooled([model.card.errors for model in models])
    return [own.persistence for own in errors] if errors else [None] * variance_count(models)


def _dates(outputs: Mapping[str, Floats]) -> list[dict[str, Floats]]:
    """Split the outputs for both dates into those of the later one and those of the earlier."""
    halves = {name: np.split(outputs[name], 2) for name in (MEANS, VARIANCES) if name in outputs}
    return [{name: own[date] for name, own in halves.items()} for date in (0, 1)]


@dataclass(frozen=True)
class Differences:
    """Turns the outputs for two dates into each member's change. As a tolerance, it judges those."""

    members: int
    persistences: tuple[float, ...]
    has_stand_ins: bool

    def of(self, outputs: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return the members' changes and their variances, in the form of the outputs for one date."""
        after, before = _dates(outputs)
        changes: dict[str, Floats] = {MEANS: after[MEANS] - before[MEANS]}
        if VARIANCES in outputs:
            variances = [own[VARIANCES] for own in (before, after)]
            if self.has_stand_ins:
                # They move together whatever the real members would do, so their spread must not cancel.
                spreads = [by_member(own, self.members)[0].var(axis=0) for own in (before, after)]
                count = len(self.persistences)
                variances = [
                    v + np.concatenate([s[:count]] * self.members)
                    for v, s in zip(variances, spreads, strict=True)
                ]
            shape = -1, *[1] * (variances[0].ndim - 1)
            by_channel = np.array(self.persistences * self.members, np.float32).reshape(shape)
            changes[VARIANCES] = change_variance(variances[0], variances[1], by_channel)
        return changes

    def __call__(self, outputs: Mapping[str, Floats]) -> Compared:
        return RegressionTolerance(self.members)(self.of(outputs))


@dataclass(frozen=True)
class ChangeRequest:
    """The layers of a change that a job asks for. This is a `family.LayerRequest`."""

    roles: Sequence[str]
    least_loss: float

    def maker(self, models: Sequence[Model], name: str) -> ChangeLayers:
        return ChangeLayers(self, models, name)


class ChangeLayers:
    """Merges the members' outputs for two dates into layers. This is a `family.LayerMaker`."""

    def __init__(self, request: ChangeRequest, models: Sequence[Model], name: str) -> None:
        if any(model.card.classes for model in models):
            raise Refusal(f"{name} is a classifier, and a change can be mapped only for numbers.")
        self._request = request
        self._of_one_date = RegressionLayers(RegressionRequest(request.roles), models, name)
        self._members = sum(model.card.members for model in models)
        known = tuple(own or 0.0 for own in persistences(models))
        self.tolerance = Differences(self._members, known, bool(models[0].card.distilled))
        self.outputs = {key: 2 * count for key, count in self._of_one_date.outputs.items()}
        self.needs_unlikeness = self._of_one_date.needs_unlikeness
        targets = [
            structs.replace(own, name=f"{own.name or ''} change".strip())
            for own in ensemble_targets(models)
        ]
        count = variance_count(models)
        self.layers = {role: moment_layer(role, targets, count) for role in request.roles}
        if _LOSS in request.roles:
            subjects = [own.name or "value" for own in ensemble_targets(models)[:count]]
            tags = [
                {"LEAST_LOSS": repr(request.least_loss), "TARGET": str(n + 1)} for n in range(count)
            ]
            names = [f"P({own} fell by more than {request.least_loss:g})" for own in subjects]
            self.layers[_LOSS] = Layer(_LOSS, names, [None] * count, tags)

    def check(self, outputs: Mapping[str, Floats]) -> None:
        self._of_one_date.check(outputs)

    def merge(self, outputs: Mapping[str, Floats]) -> dict[str, Floats]:
        doubt = None
        if UNLIKENESS in outputs:  # It is the sum over both dates, so each gets half.
            half = {UNLIKENESS: outputs[UNLIKENESS] / 2}
            doubts = [self._of_one_date.doubt(own | half, slice(None)) for own in _dates(outputs)]
            doubt = sum((own for own in doubts if own is not None), np.zeros((1, 1, 1), np.float32))
        wanted = {*self._request.roles} - {_LOSS} | (
            {roles.SD.name} if _LOSS in self.layers else set()
        )
        layers = merge_moments(*by_member(self.tolerance.of(outputs), self._members), wanted, doubt)
        if _LOSS in self.layers:
            sd = layers[roles.SD.name]
            falls = -layers[roles.MEAN.name][: len(sd)] - self._request.least_loss
            layers[_LOSS] = ndtr(falls / np.maximum(sd, 1e-20))
        return {role: layers[role] for role in self._request.roles}
