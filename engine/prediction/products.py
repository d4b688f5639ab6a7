"""From the members' blended results to the layers that were asked for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ...jobs.errors import Refusal
from ...jobs.layers import ROLES
from ...models.card import Applicability, Target
from ...models.distributions import KNOTS, Mixture, normal_knots
from ...models.model import MEANS, QUANTILES, VARIANCES
from ..arrays import Floats
from ..layers import Layer, layer_of, threshold_layer
from ..moments import NEED_VARIANCES, check_roles, merge_moments
from .ensemble import Network
from .scene import Scene

_CHUNK = 8192
"""Mixtures are solved for this many pixels at a time, which stay in the processor's cache."""


@dataclass(frozen=True)
class Request:
    roles: Collection[str]
    members: bool = False
    """Whether each member's own mean and variance are wanted too."""
    levels: Sequence[float] = ()
    thresholds: Sequence[float] = ()
    bounded: bool = True
    """Whether quantiles are clipped to the distribution's bounds."""

    @property
    def needs_mixture(self) -> bool:
        return "quantiles" in self.roles or "exceedance" in self.roles


def member_key(number: int, role: str) -> str:
    return f"member{number}_{role}"


class Products:
    """A blended array holds the network's outputs, and after them the `extras`."""

    def __init__(self, scene: Scene, request: Request) -> None:
        self._ensemble = ensemble = scene.ensemble
        self._request = request
        check_roles(request.roles, ensemble.members, ensemble.without_variance)
        for model in ensemble.models:
            if model.card.distilled and (request.members or len(ensemble.models) > 1):
                raise Refusal(
                    f"{model.name} is distilled: it stands for a whole ensemble, and has no members "
                    "to write or to join with others. Use it alone, or use that ensemble."
                )
        self.network: Network = ensemble.network(scene.channels, request.needs_mixture)
        self._known: list[tuple[Applicability, list[int]]] = []
        if "applicability" in request.roles:
            for model, channels in zip(ensemble.models, scene.channels, strict=True):
                if model.card.applicability is None:
                    raise Refusal(
                        f"APPLICABILITY cannot be made, because {model.name} holds no samples of "
                        "its training data; only models made by train do."
                    )
                if (model.card.applicability, channels) not in self._known:
                    self._known.append((model.card.applicability, channels))
        self._counts = {**self.network.footprint.channels, "applicability": bool(self._known)}
        self.channels = sum(self._counts.values())
        self.described = self._describe()
        """What each layer holds, by the key that `layers` gives it."""
        self.bands = sum(len(layer.names) for layer in self.described.values())

    def _describe(self) -> dict[str, Layer]:
        ensemble, request = self._ensemble, self._request
        targets, spread = ensemble.targets, ensemble.targets[: ensemble.variances]
        described = {}
        for role in request.roles:
            if role in ("quantiles", "exceedance"):
                values = request.levels if role == "quantiles" else request.thresholds
                described[role] = threshold_layer(role, spread, values)
            elif role == "applicability":
                described[role] = layer_of(role, [Target()])
            else:
                described[role] = layer_of(role, spread if role in NEED_VARIANCES else targets)
        for number in range(1, ensemble.members + 1) if request.members else ():
            described[member_key(number, "mean")] = layer_of("mean", targets)
            if spread:
                described[member_key(number, "variance")] = layer_of("variance", spread)
        return described

    def extras(self, fed: Floats) -> list[Floats]:
        """What comes from a tile's predictors without the network."""
        if not self._known:
            return []
        from .dissimilarity import dissimilarity  # numba takes a third of a second to import

        return [np.minimum.reduce([dissimilarity(known, fed[c]) for known, c in self._known])[None]]

    def part(self, blended: Floats, name: str) -> Floats:
        names = list(self._counts)
        if name not in names:
            return blended[:0]
        start = sum(self._counts[other] for other in names[: names.index(name)])
        return blended[start : start + self._counts[name]]

    def layers(self, blended: Floats) -> dict[str, Floats]:
        """Arrays of (band, row, column)."""
        request, shape = self._request, (self._ensemble.members, -1, *blended.shape[1:])
        means = self.part(blended, MEANS).reshape(shape)
        variances = (
            self.part(blended, VARIANCES).reshape(shape) if self._ensemble.variances else None
        )
        layers = merge_moments(means, variances, [role for role in request.roles if role in ROLES])
        if request.needs_mixture and variances is not None:
            layers |= self._from_mixtures(means, variances, self.part(blended, QUANTILES))
        if self._known:
            layers["applicability"] = self.part(blended, "applicability")
        for index in range(len(means)) if request.members else ():
            layers[member_key(index + 1, "mean")] = means[index]
            if variances is not None:
                layers[member_key(index + 1, "variance")] = variances[index]
        return layers

    def _from_mixtures(self, means: Floats, variances: Floats, knots: Floats) -> dict[str, Floats]:
        request, models = self._request, self._ensemble.models
        normal = np.repeat(
            [QUANTILES not in m.outputs for m in models], [m.card.members for m in models]
        )
        targets, size = variances.shape[1], variances.shape[2:]
        knots = knots.reshape(-1, means.shape[1], KNOTS, size[0] * size[1]) if knots.size else knots
        means, variances = (
            a[normal].reshape(-1, a.shape[1], size[0] * size[1]) for a in (means, variances)
        )
        found = {
            role: np.full((targets, len(values), size[0] * size[1]), np.nan, np.float32)
            for role, values in (("quantiles", request.levels), ("exceedance", request.thresholds))
            if role in request.roles
        }
        for target in range(targets):
            lows, highs = (
                [getattr(m.card.targets[target], side) for m in models] for side in ("low", "high")
            )
            bounds = None if None in lows else min(lows), None if None in highs else max(highs)
            for start in range(0, size[0] * size[1], _CHUNK):
                chunk = slice(start, start + _CHUNK)
                own = normal_knots(means[:, target, chunk], variances[:, target, chunk]).swapaxes(
                    0, 1
                )
                if knots.size:
                    flexible = knots[:, target, :, chunk]
                    own = np.concatenate([own, flexible]) if len(own) else flexible
                if np.isnan(own[0, 0]).all():
                    continue
                mixture = Mixture(own, *bounds) if request.bounded else Mixture(own)
                if "quantiles" in found:
                    found["quantiles"][target, :, chunk] = mixture.quantiles(request.levels)
                for index, threshold in enumerate(
                    request.thresholds if "exceedance" in found else ()
                ):
                    found["exceedance"][target, index, chunk] = mixture.exceedance(threshold)
        return {role: values.reshape(-1, *size) for role, values in found.items()}
