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
from ...support.names import counted

_SAMPLED_LABELS = 20_000

_CLEAR_OF_BOUND_SDS = 8
"""A normal curve is clear of a bound that lies this many standard deviations from its mean."""

_NORMAL_CRPS_RATIO = 1.001
"""A normal curve scores as well as the quantiles if its CRPS is at most this many times theirs."""


def _with_units(targets: Sequence[Target], units: Sequence[str] | None) -> list[Target]:
    """Return the targets with the user's units, of which there is one for all or one for each."""
    if not units:
        return list(targets)
    if len(units) not in (1, len(targets)):
        raise Refusal(
            f"UNITS has {len(units)} entries, but the labels have "
            f"{counted(len(targets), 'target')}; give one unit for all targets, or one for each."
        )
    return [
        structs.replace(target, units=units[i % len(units)]) for i, target in enumerate(targets)
    ]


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
    """Return whether a normal curve of equal moments scores as well and is clear of the bounds."""
    reach = _CLEAR_OF_BOUND_SDS * np.sqrt(forecasts.variance)
    if target.low is not None and (forecasts.mean - reach < target.low).any():
        return False
    if target.high is not None and (forecasts.mean + reach > target.high).any():
        return False
    return forecasts.as_normal().crps() <= _NORMAL_CRPS_RATIO * forecasts.crps()


def _forecasts(members: Sequence[RegressionMember], held_out: HeldOut, target: int) -> Forecasts:
    """Return the distributions that the members give for their own held-out labels of a target."""
    described = [
        member.describe_labels(held_out.outputs[held_out.member == index])
        for index, member in enumerate(members)
    ]
    means, variances, knots = (np.concatenate(parts, 1) for parts in zip(*described, strict=True))
    labels = held_out.labels[:, target]
    is_known = ~np.isnan(labels)
    knots = knots.reshape(len(means), -1, len(labels))[target][None, :, is_known]
    bounds = members[0].targets[target]
    mixture = Mixture(knots, bounds.low, bounds.high)
    return Forecasts(
        labels[is_known], means[target, is_known], variances[target, is_known], mixture
    )


class RegressionLearning:
    """Makes, scores and calibrates the members of a regression, as `family.Learning` asks."""

    def __init__(
        self,
        chips: Chips,
        targets: Sequence[Target],
        units: Sequence[str] | None,
        distribution: str,
        loss: str,
    ) -> None:
        """`units`, `distribution` and `loss` mean what they mean in the Train dialog."""
        self._chips = chips
        self._may_choose_normal = distribution == "auto"
        self.loss = loss
        self.is_logarithmic = loss == "likelihood"
        self.targets = _with_units(targets, units)
        _, labels = chips.sampled(_SAMPLED_LABELS)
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
        """Return the text by which a checkpoint recognises the same targets, head and loss."""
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
        """Return the sum of the loss and the number of known labels, for each target."""
        standardised = ((labels - member.labels.centre) / member.labels.scale).T
        truth = torch.from_numpy(standardised).float().to(outputs.device)
        losses = [
            heads.loss(self.loss, head, raw, values.nan_to_num()[None, None], shift)[0, 0]
            for head, raw, values in zip(
                member.heads, outputs.chunk(len(truth), 1), truth, strict=True
            )
        ]
        is_known = ~truth.isnan()
        return (torch.stack(losses) * is_known).sum(1), is_known.sum(1)

    def calibrate(
        self, members: Sequence[RegressionMember], held_out: HeldOut, feedback: Feedback
    ) -> tuple[list[Scores], list[Forecasts]]:
        """Scale each target's spread until its intervals hold the stated shares of held-out labels.

        With the distribution "auto", normal curves then replace the quantiles if they do as well.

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
                f"To fit the held-out labels, the error bars of {title} are multiplied by "
                f"{factor:.2f}."
            )
        is_choosing = self._has_quantiles and self._may_choose_normal
        if is_choosing and all(map(_normal_suffices, forecasts, self.targets)):
            self._has_quantiles = False
            forecasts = [of_target.as_normal() for of_target in forecasts]
            self.targets = [structs.replace(t, low=None, high=None) for t in self.targets]
        return [of_target.scores() for of_target in forecasts], forecasts

    def complete(self, card: Card, members: Sequence[RegressionMember], shared: HeldOut) -> Card:
        """Return the card with the kind of distribution and the correlation of the errors."""
        return structs.replace(
            card,
            distribution="quantile" if self._has_quantiles else "normal",
            errors=self._error_correlations(members, shared),
        )

    def _error_correlations(
        self, members: Sequence[RegressionMember], shared: HeldOut
    ) -> list[Errors]:
        """Fit how each target's errors are correlated, for the ensemble and for one member.

        A held-out error comes from one member. A part of it is that member's departure from the
        ensemble's mean. This part averages out in the ensemble, so it is left out there.
        """
        outputs = cast(Floats, shared.outputs_of_all)
        described = [member.describe_labels(outputs[:, i]) for i, member in enumerate(members)]
        # These two are (member, target, label).
        means = np.array([member_means for member_means, _, _ in described], float)
        variances = np.array([member_variances for _, member_variances, _ in described], float)
        held_out_by = shared.member[None, None]
        held_out_mean = np.take_along_axis(means, held_out_by, 0)[0]
        member_sd = np.sqrt(np.take_along_axis(variances, held_out_by, 0)[0])
        ensemble_sd = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
        errors = held_out_mean - shared.labels.T
        departures = held_out_mean - means.mean(axis=0)

        grids = {scene: self._chips.grids[scene] for scene in set(shared.scene.tolist())}
        in_metres = all(grid.pixel_size for grid in grids.values())
        pixel_sizes = np.ones((max(grids) + 1, 2))
        if in_metres:
            for scene, grid in grids.items():
                pixel_sizes[scene] = Ground(grid, nodes=3).steps(grid.window)
        places = shared.place[:, ::-1] * pixel_sizes[shared.scene]
        pixel_size = float(pixel_sizes[shared.scene[0]].min())

        correlations = []
        for target, is_known in enumerate(~np.isnan(errors)):
            pairs = Pairs(places[is_known], shared.scene[is_known], pixel_size)
            rows = target, is_known
            of_ensemble = pairs.fit(
                errors[rows] / ensemble_sd[rows], departures[rows] / ensemble_sd[rows]
            )
            of_member = pairs.fit(errors[rows] / member_sd[rows])
            correlations.append(Errors("metre" if in_metres else "pixel", of_ensemble, of_member))
        return correlations
