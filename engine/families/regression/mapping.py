"""The layers of a regression map, and how the members' outputs are merged into them.

This module also says how far a faster precision may move those layers.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ....jobs import roles
from ....jobs.errors import ImpossibleOutput, Refusal
from ....models.format.card import Target
from ....models.format.knots import KNOTS, normal_knots, widened_knots
from ....models.format.model import Model, ensemble_targets
from ....models.graphs.tensors import MEANS, QUANTILES, VARIANCES
from ...backends.tolerance import Compared
from ...io.rasters.reading import Raster
from ...io.tags import Layer
from ...statistics.mixtures import Mixture
from ...statistics.moments import merge_moments
from ...support.arrays import Floats
from ..family import UNLIKENESS, Bands, check_members

SD_SHARE = 0.05
"""A faster precision may move a mean or a standard deviation by this share of the latter."""

SPREAD_SHARE = 0.01
"""A faster precision may move a mean without a variance by this share of its spread in a scene."""

_PIXELS_AT_ONCE = 8192
"""Mixtures are solved for this many pixels at a time, which stay in the processor's cache."""

_MEAN, _VARIANCE, _SD = roles.MEAN.name, roles.VARIANCE.name, roles.SD.name
_QUANTILES, _EXCEEDANCE = roles.QUANTILES.name, roles.EXCEEDANCE.name


def variance_count(models: Sequence[Model]) -> int:
    """Return the number of targets that have a variance, or 0 if the models differ in that."""
    counts = {model.card.variances for model in models}
    return counts.pop() if len(counts) == 1 else 0


def check_roles(wanted: Collection[str], members: int, why_no_variance: str | None) -> None:
    """Refuse layers that the members cannot give. `why_no_variance` is None if they have one."""
    for role in wanted:
        if why_no_variance and roles.ROLES[role].needs_variance:
            possible = "MEAN and EPISTEMIC" if members > 1 else "MEAN"
            raise ImpossibleOutput(role.upper(), why_no_variance, f"ask only for {possible}")
    check_members(wanted, members)


def _squared(units: str | None) -> str | None:
    if not units:
        return None
    return f"{units}²" if units.isalpha() or units == "%" else f"({units})²"


def _subjects(targets: Sequence[Target]) -> list[str]:
    """Return what the bands' names call each target. One target without a name needs none."""
    if len(targets) == 1:
        return [targets[0].name or ""]
    return [target.name or str(number) for number, target in enumerate(targets, 1)]


def moment_layer(role: str, targets: Sequence[Target], variances: int) -> Layer:
    """Describe a layer, such as the mean or the variance, that has one band for each target.

    Only the first `variances` targets have a variance. A layer that needs one leaves out the rest.
    """
    if roles.ROLES[role].needs_variance:
        targets = targets[:variances]
    names = [f"{subject} {role}".strip() for subject in _subjects(targets)]
    units = [target.units for target in targets]
    if roles.ROLES[role].has_squared_units:
        units = [_squared(unit) for unit in units]
    return Layer(role, names, units)


def _distribution_layer(role: str, targets: Sequence[Target], values: Sequence[float]) -> Layer:
    """Describe the quantiles or the exceedance: a band for each target and level or threshold."""
    names, units, tags = [], [], []
    for number, (subject, target) in enumerate(zip(_subjects(targets), targets, strict=True), 1):
        for value in values:
            if role == _QUANTILES:
                names.append(f"{subject} quantile {value:g}".strip())
            else:
                names.append(f"P({subject or 'Y'} {'>=' if value else '>'} {value:g})")
            units.append(target.units if role == _QUANTILES else None)
            tags.append({str(roles.ROLES[role].band_tag): repr(value), "TARGET": str(number)})
    return Layer(role, names, units, tags)


def targets_of(mean: Raster) -> list[Target]:
    """Return the target that each band of a mean layer shows."""
    return [
        Target(name=(name or "").removesuffix(_MEAN).strip() or None, units=units)
        for name, units in zip(mean.names, mean.units, strict=True)
    ]


def _label_variances(models: Sequence[Model]) -> Floats:
    """Return the variance of each target's labels, averaged over the members whose cards have it."""
    sds = [[target.label_sd or 0 for target in model.card.targets] for model in models]
    weights = [model.card.members * any(own) for model, own in zip(models, sds, strict=True)]
    return np.asarray(weights @ np.square(sds) / max(1, sum(weights)), np.float32)


def _label_ranges(models: Sequence[Model]) -> Floats:
    """Return the lowest and the highest label as (2, member, target), or infinity if unknown."""
    ranges = [
        [target.label_range or (-np.inf, np.inf) for target in model.card.targets]
        for model in models
        for _ in range(model.card.members)
    ]
    return np.moveaxis(np.array(ranges, np.float32), -1, 0)


def by_member(outputs: Mapping[str, Floats], members: int) -> tuple[Floats, Floats | None]:
    """Return the members' means and variances, each as (member, target, …)."""
    shape = members, -1, *outputs[MEANS].shape[1:]
    variances = outputs[VARIANCES].reshape(shape) if VARIANCES in outputs else None
    return outputs[MEANS].reshape(shape), variances


@dataclass(frozen=True)
class RegressionTolerance:
    """Gives an ensemble's means and standard deviations, and how far each may be moved."""

    members: int

    def __call__(self, outputs: Mapping[str, Floats]) -> Compared:
        means, variances = by_member(outputs, self.members)
        with np.errstate(invalid="ignore"):
            merged = merge_moments(means, variances, [_MEAN] if variances is None else [_MEAN, _SD])
        mean = merged[_MEAN]
        sd = merged.get(_SD, mean[:0])  # Without a variance, this has no rows.
        allowed = np.ones_like(mean) * SPREAD_SHARE * mean.std(axis=1, keepdims=True)
        allowed[: len(sd)] = SD_SHARE * sd
        return Compared(np.concatenate([mean, sd]), np.concatenate([allowed, SD_SHARE * sd]))


@dataclass(frozen=True)
class RegressionRequest:
    """The regression layers that a job asks for. This is a `family.LayerRequest`."""

    roles: Sequence[str]
    """The names of the layers, as in `jobs/roles.py`."""
    of_each_member: bool = False
    """Whether each member's own mean and variance are wanted too."""
    levels: Sequence[float] = ()
    """The probabilities at which quantiles are wanted."""
    thresholds: Sequence[float] = ()
    """The values whose probability of exceedance is wanted."""
    is_plain: bool = False
    """Whether the layers are the members' alone: without bounds, and no wider on unlike ground."""

    def maker(self, models: Sequence[Model], name: str) -> RegressionLayers:
        return RegressionLayers(self, models, name)


class RegressionLayers:
    """Merges the members' outputs into the requested layers. This is a `family.LayerMaker`.

    Quantiles and exceedance are made for one target at a time, as `family.HasBandGroups` allows.
    """

    def __init__(self, request: RegressionRequest, models: Sequence[Model], name: str) -> None:
        self._request = request
        self._models = models
        self._name = name
        self._members = sum(model.card.members for model in models)
        self._values = {
            role: values
            for role, values in ((_QUANTILES, request.levels), (_EXCEEDANCE, request.thresholds))
            if role in request.roles
        }
        """The levels or thresholds of the wanted layers that need the whole distribution."""
        self._check_models()
        self.tolerance = RegressionTolerance(self._members)
        self.outputs = self._needed_outputs()
        self.layers = self._describe_layers()
        self._label_variances = _label_variances(models)
        self._label_ranges = _label_ranges(models)
        self.needs_unlikeness = not request.is_plain and (
            request.of_each_member or set(request.roles) != {_MEAN}
        )
        distributions = variance_count(models) if self._values else 0
        self.band_groups = [partial(self._from_mixture, target) for target in range(distributions)]

    def _check_models(self) -> None:
        for model in self._models:
            if model.card.classes:
                raise Refusal(
                    f"{model.name} is a classifier, and this needs a model of numbers. Run it with "
                    "“Predict classes” (classpredict)."
                )
        why_no_variance = None
        if not variance_count(self._models):
            with_fewest = min(self._models, key=lambda model: model.card.variances)
            why_no_variance = f"{with_fewest.name} gives no variance"
        check_roles(self._request.roles, self._members, why_no_variance)
        for model in self._models:
            if model.card.distilled and (self._request.of_each_member or len(self._models) > 1):
                raise Refusal(
                    f"{model.name} is distilled: it stands for a whole ensemble, and has no "
                    "members to write or to join with others. Use it alone, or use the ensemble "
                    "that it was distilled from."
                )

    def _needed_outputs(self) -> dict[str, int]:
        targets = len(ensemble_targets(self._models))
        counts = {MEANS: self._members * targets}
        counts[VARIANCES] = self._members * variance_count(self._models)
        if self._values:
            with_knots = sum(
                model.card.members for model in self._models if QUANTILES in model.outputs
            )
            counts[QUANTILES] = with_knots * targets * KNOTS
        return {name: count for name, count in counts.items() if count}

    def _describe_layers(self) -> dict[str, Layer]:
        targets = ensemble_targets(self._models)
        variances = variance_count(self._models)
        layers = {}
        for role in self._request.roles:
            if role in self._values:
                layers[role] = _distribution_layer(role, targets[:variances], self._values[role])
            else:
                layers[role] = moment_layer(role, targets, variances)
        if self._request.of_each_member:
            member_roles = (_MEAN, _VARIANCE) if variances else (_MEAN,)
            for index, role in product(range(self._members), member_roles):
                layers[_member_key(index, role)] = moment_layer(role, targets, variances)
        return layers

    def check(self, outputs: Mapping[str, Floats]) -> None:
        if VARIANCES in outputs and (outputs[VARIANCES] < 0).any():
            raise Refusal(
                f"{self._name} gives negative variances. If that output is a log-variance, say so "
                "in “Import a model” (importmodel)."
            )

    def doubt(self, outputs: Mapping[str, Floats], targets: slice) -> Floats | None:
        """Return the variance that is added where no label has tested the map, if there is any.

        That is on unlike ground, and where means lie beyond the labels' range. The result is
        (target, row, column), for these `targets`.
        """
        if UNLIKENESS not in outputs:
            return None
        doubt = None
        if (outputs[UNLIKENESS] > 0).any():
            doubt = outputs[UNLIKENESS] * self._label_variances[targets, None, None]
        means = by_member(outputs, self._members)[0][:, targets]
        lows, highs = self._label_ranges[:, :, targets, None, None]
        if (means < lows).any() or (means > highs).any():
            beyond = np.square(means - means.clip(lows, highs)).mean(axis=0)
            doubt = beyond if doubt is None else doubt + beyond
        return doubt

    def merge(self, outputs: Mapping[str, Floats]) -> dict[str, Floats]:
        means, variances = by_member(outputs, self._members)
        moments = [role for role in self._request.roles if role not in self._values]
        doubt = self.doubt(outputs, slice(None))
        layers = merge_moments(means, variances, moments, doubt)
        if doubt is not None and variances is not None and self._request.of_each_member:
            variances = variances + doubt[: variances.shape[1]]
        if self._request.of_each_member:
            for index in range(self._members):
                layers[_member_key(index, _MEAN)] = means[index]
                if variances is not None:
                    layers[_member_key(index, _VARIANCE)] = variances[index]
        return layers

    def _from_mixture(self, target: int, outputs: Mapping[str, Floats]) -> list[Bands]:
        """Return a target's quantiles and exceedance, from the mixture of the members.

        A member without knots has a normal distribution.
        """
        size = outputs[MEANS].shape[1:]
        pixels = math.prod(size)
        is_normal = np.repeat(
            [QUANTILES not in model.outputs for model in self._models],
            [model.card.members for model in self._models],
        )
        normal_means, normal_variances = (
            outputs[name].reshape(self._members, -1, *size)[is_normal, target].reshape(-1, pixels)
            for name in (MEANS, VARIANCES)
        )
        knots = None
        if QUANTILES in outputs:
            by_target = outputs[QUANTILES].reshape(np.sum(~is_normal), -1, KNOTS, *size)
            knots = by_target[:, target].reshape(-1, KNOTS, pixels)
        doubt = self.doubt(outputs, slice(target, target + 1))
        layers = {
            role: np.full((len(values), pixels), np.nan, np.float32)
            for role, values in self._values.items()
        }
        for start in range(0, pixels, _PIXELS_AT_ONCE):
            span = slice(start, start + _PIXELS_AT_ONCE)
            member_knots = normal_knots(normal_means[:, span], normal_variances[:, span])
            member_knots = member_knots.swapaxes(0, 1)
            if knots is not None:
                given = knots[..., span]
                member_knots = np.concatenate([member_knots, given]) if len(member_knots) else given
            if np.isnan(member_knots[0, 0]).all():
                continue
            if doubt is not None:
                member_knots = widened_knots(member_knots, doubt.ravel()[span])
            mixture = Mixture(member_knots, *self._bounds(target))
            if _QUANTILES in layers:
                layers[_QUANTILES][:, span] = mixture.quantiles(self._values[_QUANTILES])
            for band, threshold in enumerate(self._values.get(_EXCEEDANCE, ())):
                layers[_EXCEEDANCE][band, span] = mixture.exceedance(threshold)
        return [
            Bands(role, target * len(values), values.reshape(-1, *size))
            for role, values in layers.items()
        ]

    def _bounds(self, target: int) -> tuple[float | None, float | None]:
        """Return the bounds that all the members' distributions of a target keep."""
        if self._request.is_plain:
            return None, None
        lows: list[Any] = [model.card.targets[target].low for model in self._models]
        highs: list[Any] = [model.card.targets[target].high for model in self._models]
        low = None if None in lows else min(lows)
        high = None if None in highs else max(highs)
        return low, high


def _member_key(index: int, role: str) -> str:
    return f"member{index + 1}_{role}"
