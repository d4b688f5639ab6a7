"""How regression learns: the members' heads, their loss, their calibration and their errors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from ....jobs.errors import Refusal
from ....models.format.card import Card, Errors, Scores, Target
from ....models.networks import heads
from ....models.networks.architectures import Architecture
from ....models.networks.member import RegressionMember
from ...data import description
from ...data.chips import Chips
from ...data.description import titles
from ...data.folds import LEAST_LABELS
from ...data.held_out import HeldOut
from ...io.rasters.ground import Ground
from ...statistics.calibration import spread_factor
from ...statistics.correlation.fitting import Pairs
from ...statistics.mixtures import Mixture
from ...statistics.scores.forecasts import Forecasts
from ...support.arrays import Floats
from ...support.feedback import Feedback

_SAMPLED_LABELS = 20_000


def _with_units(targets: Sequence[Target], units: Sequence[str] | None) -> list[Target]:
    if not units:
        return list(targets)
    if len(units) not in (1, len(targets)):
        raise Refusal(
            f"UNITS has {len(units)} entries, but the labels have {len(targets)} targets; "
            "give one for all, or one for each."
        )
    return [structs.replace(own, units=units[i % len(units)]) for i, own in enumerate(targets)]


def _with_bounds(target: Target, lowest: float, highest: float) -> Target:
    """Return the target with the bounds that the extremes of its labels suggest.

    Labels of one sign keep that sign. Shares also keep their upper end. Labels count as shares if
    they end at exactly 1 or 100, or are in percent.
    """
    if lowest >= 0:
        is_share = highest in (1, 100) or (target.units == "%" and highest <= 100)
        top = 100.0 if target.units == "%" else float(highest)
        return structs.replace(target, low=0.0, high=top if is_share else None)
    return structs.replace(target, high=0.0) if highest <= 0 else target


def _normal_suffices(forecasts: Forecasts, target: Target) -> bool:
    """Whether a normal curve with the same moments scores as well, and stays clear of the bounds."""
    reach = 8 * np.sqrt(forecasts.variance)
    if target.low is not None and (forecasts.mean - reach < target.low).any():
        return False
    if target.high is not None and (forecasts.mean + reach > target.high).any():
        return False
    return forecasts.as_normal().crps() <= 1.001 * forecasts.crps()


def _forecasts(members: Sequence[RegressionMember], held_out: HeldOut, target: int) -> Forecasts:
    """Return the distributions that the members give for their own held-out labels of a target."""
    described = [
        member.describe_labels(held_out.outputs[held_out.member == index])
        for index, member in enumerate(members)
    ]
    means, variances, knots = (np.concatenate(parts, 1) for parts in zip(*described, strict=True))
    labels, bounds = held_out.labels[:, target], members[0].targets[target]
    known = ~np.isnan(labels)
    knots = knots.reshape(len(means), -1, len(labels))[target][None, :, known]
    mixture = Mixture(knots, bounds.low, bounds.high)
    return Forecasts(labels[known], means[target, known], variances[target, known], mixture)


class RegressionLearning:
    """The `Learning` of regression."""

    def __init__(
        self,
        chips: Chips,
        targets: Sequence[Target],
        units: Sequence[str] | None,
        distribution: str,
        loss: str,
    ) -> None:
        """`units`, `distribution` and `loss` mean what they mean in the Train dialog."""
        self._chips, self.loss, self._may_choose_normal = chips, loss, distribution == "auto"
        self.is_logarithmic = loss == "likelihood"
        self.targets, (_, labels) = _with_units(targets, units), chips.sampled(_SAMPLED_LABELS)
        for title, count in zip(titles(targets), (~np.isnan(labels)).sum(axis=0), strict=True):
            if count < LEAST_LABELS:
                raise Refusal(
                    f"There are only {count} labels of {title}; at least {LEAST_LABELS} are needed."
                )
        self._head: type[heads.Head] = heads.Quantile
        if loss == "mse":
            self._head = heads.ConstantNormal
        elif distribution == "normal":
            self._head = heads.Normal
        else:
            self.targets = list(map(_with_bounds, self.targets, chips.lowest, chips.highest))
        self._has_quantiles = self._head is heads.Quantile
        self._predictor_scaling = description.scaling(chips.pixel_sample)
        self._label_scaling = description.scaling(labels)

    def __repr__(self) -> str:
        """An interrupted training goes on only if this is the same."""
        return f"RegressionLearning({self.targets}, {self._head.__name__}, {self.loss})"

    def new_member(self, architecture: Architecture) -> RegressionMember:
        optional = np.flatnonzero(self._chips.optional).tolist()
        return RegressionMember(
            architecture.build,
            self._head,
            self._predictor_scaling,
            optional,
            self._label_scaling,
            self.targets,
        )

    def losses(
        self, member: RegressionMember, outputs: Tensor, labels: Floats, shift: float = 0.5
    ) -> tuple[Tensor, Tensor]:
        standardised = ((labels - member.labels.centre) / member.labels.scale).T
        truth = torch.from_numpy(standardised).float().to(outputs.device)
        losses = [
            heads.loss(self.loss, head, own, values.nan_to_num()[None, None], shift)[0, 0]
            for head, own, values in zip(
                member.heads, outputs.chunk(len(truth), 1), truth, strict=True
            )
        ]
        known = ~truth.isnan()
        return (torch.stack(losses) * known).sum(1), known.sum(1)

    def calibrate(
        self, members: Sequence[RegressionMember], held_out: HeldOut, feedback: Feedback
    ) -> tuple[list[Scores], list[Forecasts]]:
        """Scale each target's spread until its intervals hold. Take a normal curve if that will do.

        The factor goes into each member. So a member's own file is calibrated too, and the total
        variance stays the sum of its two parts.
        """
        forecasts = []
        for target, title in enumerate(titles(self.targets)):

            def forecast(factor: float, target: int = target) -> Forecasts:
                for member in members:
                    member.heads[target].spread.fill_(factor)
                return _forecasts(members, held_out, target)

            factor = spread_factor(forecast)
            forecasts.append(forecast(factor))
            feedback.info(
                f"To fit the held-out labels, the error bars of {title} are multiplied by {factor:.2f}."
            )
        is_choosing = self._has_quantiles and self._may_choose_normal
        if is_choosing and all(map(_normal_suffices, forecasts, self.targets)):
            self._has_quantiles, forecasts = False, [own.as_normal() for own in forecasts]
            self.targets = [structs.replace(own, low=None, high=None) for own in self.targets]
        return [own.scores() for own in forecasts], forecasts

    def complete(self, card: Card, members: Sequence[RegressionMember], shared: HeldOut) -> Card:
        return structs.replace(
            card,
            distribution="quantile" if self._has_quantiles else "normal",
            errors=self._error_correlations(members, shared),
        )

    def _error_correlations(
        self, members: Sequence[RegressionMember], shared: HeldOut
    ) -> list[Errors]:
        """Fit how each target's errors are correlated, for the ensemble and for one member.

        A held-out error comes from one member. The part of it that is the member's own averages
        out in the ensemble, so it is left out there.
        """
        outputs = cast(Floats, shared.outputs_of_all)
        described = [own.describe_labels(outputs[:, index]) for index, own in enumerate(members)]
        means = np.array([own_means for own_means, _, _ in described], float)
        variances = np.array([own_variances for _, own_variances, _ in described], float)
        tester = shared.member[None, None]
        held_out_mean = np.take_along_axis(means, tester, 0)[0]
        member_sd = np.sqrt(np.take_along_axis(variances, tester, 0)[0])
        ensemble_sd = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
        errors, own_errors = held_out_mean - shared.labels.T, held_out_mean - means.mean(axis=0)

        grids = {scene: self._chips.grids[scene] for scene in set(shared.scene.tolist())}
        in_metres = all(grid.pixel_size for grid in grids.values())
        pixel_sizes = np.ones((max(grids) + 1, 2))
        if in_metres:
            for scene, grid in grids.items():
                pixel_sizes[scene] = Ground(grid, 3).steps(grid.window)
        places = shared.place[:, ::-1] * pixel_sizes[shared.scene]
        pixel, found = float(pixel_sizes[shared.scene[0]].min()), []
        for target, known in enumerate(~np.isnan(errors)):
            pairs, rows = Pairs(places[known], shared.scene[known], pixel), (target, known)
            ensemble = pairs.fit(
                errors[rows] / ensemble_sd[rows], own_errors[rows] / ensemble_sd[rows]
            )
            member = pairs.fit(errors[rows] / member_sd[rows])
            found.append(Errors("metre" if in_metres else "pixel", ensemble, member))
        return found
