"""How regression learns: the members' heads, their loss, their calibration and their errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from ....jobs.errors import Refusal
from ....models.format.card import Card, Scores, Target
from ....models.networks import heads
from ....models.networks.architectures import Architecture
from ....models.networks.member import RegressionMember
from ....models.networks.recovery import Recovered
from ...data import description
from ...data.bounds import with_bounds
from ...data.chips import Chips
from ...data.description import titles
from ...data.folds import LEAST_LABELS
from ...data.held_out import HeldOut
from ...data.targets import check_units, described, find_targets
from ...statistics.calibration import Calibrator, Spread
from ...statistics.coverage import Evidence
from ...statistics.mixtures import Mixture
from ...statistics.scores.forecasts import Forecasts
from ...support.arrays import Floats
from ...support.feedback import Feedback
from ...support.names import counted
from .correlations import error_correlations, with_persistence

_CALIBRATION_LABELS = 30_000

_LEAST_ALEATORIC_SHARE = 0.6
"""No less than this share of a member's squared error is taken to be aleatoric."""

_CLEAR_OF_BOUND_SDS = 8
"""A normal curve is clear of a bound that lies this many standard deviations from its mean."""

_NORMAL_CRPS_RATIO = 1.001
"""A normal curve scores as well as the quantiles if its CRPS is at most this many times theirs."""


Entry = TypeVar("Entry")


def _for_each(
    targets: Sequence[Target], entries: Sequence[Entry] | None, parameter: str
) -> list[Entry | None]:
    """Return an entry for each target. The user may give none, one for all, or one for each."""
    if not entries:
        return [None] * len(targets)
    if len(entries) not in (1, len(targets)):
        raise Refusal(
            f"{parameter} has {len(entries)} entries, but the labels have "
            f"{counted(len(targets), 'target')}; give one for all targets, or one for each."
        )
    return [entries[index % len(entries)] for index in range(len(targets))]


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
    knots = knots.reshape(len(means), -1, len(held_out))[target][None]
    bounds = members[0].targets[target]
    mixture = Mixture(knots, bounds.low, bounds.high)
    return Forecasts(held_out.labels[:, target], means[target], variances[target], mixture)


def _set_spread(members: Sequence[RegressionMember], target: int, spread: Spread) -> None:
    for member in members:
        head, labels = member.heads[target], member.labels
        head.medians = ((spread.nodes - labels.centre[target]) / labels.scale[target]).tolist()
        head.factors = spread.factors.tolist()


def _scores(forecasts: Forecasts, evidence: Evidence) -> Scores:
    """Return the scores for the card, with how far its coverage can be trusted."""
    scores = forecasts.scores()
    low, high = evidence.interval(scores["coverage_90"] or 0)
    units = round(evidence.independent_units)
    return scores | {"coverage_90_low": low, "coverage_90_high": high, "independent_units": units}


def _moments_of_all(members: Sequence[RegressionMember], shared: HeldOut) -> tuple[Floats, Floats]:
    """Return every member's means and variances at the shared labels, as (member, target, label)."""
    outputs = cast(Floats, shared.outputs_of_all)
    described = [member.describe_labels(outputs[:, i])[:2] for i, member in enumerate(members)]
    means, variances = np.array(described, float).swapaxes(0, 1)
    return means, variances


class RegressionLearning:
    """Makes, scores and calibrates the members of a regression, as `family.Learning` asks."""

    def __init__(
        self,
        chips: Chips,
        targets: Sequence[Target],
        units: Sequence[str] | None,
        distribution: str,
        loss: str,
        bounds: tuple[Sequence[float] | None, Sequence[float] | None] = (None, None),
        feedback: Feedback | None = None,
    ) -> None:
        """`units`, `distribution`, `loss` and the two `bounds` are as in the Train dialog."""
        self._chips = chips
        self._may_choose_normal = distribution == "auto" and bounds == (None, None)
        self._spreads: list[Spread] = []
        self.loss = loss
        self.is_logarithmic = loss == "likelihood"
        self.targets = [
            structs.replace(target, units=own or target.units)
            for target, own in zip(targets, _for_each(targets, units, "UNITS"), strict=True)
        ]
        labels = chips.unit_labels()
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
            lows = _for_each(targets, bounds[0], "LOWER_BOUND")
            highs = _for_each(targets, bounds[1], "UPPER_BOUND")
            # The sample may lack the extremes.
            columns = [
                np.r_[values, np.setdiff1d(extremes, values)]
                for values, *extremes in zip(labels.T, chips.lowest, chips.highest, strict=True)
            ]
            self.targets = [
                with_bounds(target, title, values, (low, high), feedback or Feedback())
                for target, title, values, low, high in zip(
                    self.targets, titles(targets), columns, lows, highs, strict=True
                )
            ]
        self._has_quantiles = self._head is heads.Quantile
        self._label_scaling = description.scaling(labels)
        self.targets = [
            structs.replace(target, label_sd=float(sd))
            for target, sd in zip(self.targets, np.nanstd(labels, axis=0, dtype=float), strict=True)
        ]

    def __repr__(self) -> str:
        """Return the text by which a checkpoint recognises the same targets, head and loss."""
        return f"RegressionLearning({self.targets}, {self._head.__name__}, {self.loss})"

    def new_member(self, architecture: Architecture) -> RegressionMember:
        optional = np.flatnonzero(self._chips.optional).tolist()
        return RegressionMember(
            architecture.build,
            self._head,
            self._chips.scaling,
            optional,
            self._label_scaling,
            self.targets,
            self._chips.cell,
        )

    def inherit(self, member: RegressionMember, card: Card, earlier: Recovered) -> None:
        """Give each target the earlier member's median and, if the heads are alike, its widths."""
        if (found := find_targets(self.targets, card.targets)) is None:
            raise Refusal(
                f"START_MODEL has {described(card.targets, 'target')}, and the labels have "
                f"{described(self.targets, 'target')}; give labels of the model's targets."
            )
        check_units("START_MODEL", [card.targets[own] for own in found], "the labels", self.targets)
        size, old_size = self._head.size, len(earlier.layers[-1].bias) // len(card.targets)
        for new, old in enumerate(found):
            slope, offset = earlier.lines[old]
            centre, scale = member.labels.centre[new], member.labels.scale[new]
            earlier.give_output(
                member, old * old_size, new * size, slope / scale, (offset - centre) / scale
            )
            if size == old_size and card.training and slope > 0:
                for gap in range(1, size):  # Small widths are the exponentials of these outputs.
                    wider = math.log(slope / scale)
                    earlier.give_output(member, old * size + gap, new * size + gap, 1, wider)

    def losses(
        self, member: RegressionMember, outputs: Tensor, labels: Tensor, shift: Tensor | float = 0.5
    ) -> tuple[Tensor, Tensor]:
        """Return the sum of the loss and the number of known labels, for each target."""
        scalings = zip(labels.T, member.labels.centre, member.labels.scale, strict=True)
        truth = torch.stack([(values - centre) / scale for values, centre, scale in scalings])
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

        The scores are those of labels that were left out of this too. With the distribution
        "auto", normal curves then replace the quantiles if they do as well.
        """
        forecasts, evidence = [], []
        for target, title in enumerate(titles(self.targets)):
            is_used = ~np.isnan(held_out.labels[:, target])
            draws = np.random.default_rng(0).random(len(is_used))
            is_used &= draws * is_used.sum() < _CALIBRATION_LABELS
            if not is_used.any():
                raise Refusal(
                    f"No label of {title} lies in the ground that is held out, so its error bars "
                    "cannot be tested; give labels in more places, or use five or more MEMBERS."
                )
            table = held_out.where(is_used)
            calibrator = Calibrator(
                _forecasts(members, table, target),
                table.block,
                table.unit,
                has_levels=self._head is not heads.ConstantNormal,
                has_sides=self._has_quantiles,
            )
            spread = calibrator.fit()
            self._spreads.append(spread)
            _set_spread(members, target, spread)
            tested = calibrator.tested().mixture
            forecasts.append(replace(_forecasts(members, table, target), mixture=tested))
            evidence.append(Evidence.of(forecasts[-1], table.block, table.unit))
            low, high = spread.factors.mean(axis=0)[[0, -1]]
            feedback.info(
                f"To fit the held-out labels, the error bars of {title} are multiplied by "
                f"{low:.2f} at low values and by {high:.2f} at high ones."
            )
        is_choosing = self._has_quantiles and self._may_choose_normal
        if is_choosing and all(map(_normal_suffices, forecasts, self.targets)):
            self._has_quantiles = False
            self.targets = [structs.replace(t, low=None, high=None) for t in self.targets]
        return list(map(_scores, forecasts, evidence)), forecasts

    def with_dates(self, card: Card, members: Sequence[RegressionMember], dated: HeldOut) -> Card:
        """Return the card with how each target's errors persist between dates."""
        errors = []
        for target, own in enumerate(card.errors or ()):
            forecasts = _forecasts(members, dated, target)
            residuals, sds = forecasts.mean - forecasts.labels, np.sqrt(forecasts.variance)
            errors.append(with_persistence(own, self._chips, dated, residuals, sds))
        return structs.replace(card, errors=errors)

    def complete(self, card: Card, members: Sequence[RegressionMember], shared: HeldOut) -> Card:
        """Return the card with the kind of distribution and the correlation of the errors.

        Each member has been calibrated to its own error, which holds its departure from the
        ensemble's mean. The epistemic variance would count that departure again, so it is taken out
        of the members' variances here. The departure also averages out in the ensemble's error.
        That is left as a margin, because training stopped where the same labels fitted best.
        """
        means, variances = _moments_of_all(members, shared)
        epistemic_shares = (means.var(axis=0) / variances.mean(axis=0)).mean(axis=1)
        for target, spread in enumerate(self._spreads):
            share = max(_LEAST_ALEATORIC_SHARE, 1 - float(epistemic_shares[target]))
            _set_spread(members, target, spread.times(math.sqrt(share)))
        ranges = zip(self._chips.lowest.tolist(), self._chips.highest.tolist(), strict=True)
        return structs.replace(
            card,
            targets=[
                structs.replace(target, label_range=own)
                for target, own in zip(card.targets, ranges, strict=True)
            ],
            distribution="quantile" if self._has_quantiles else "normal",
            errors=error_correlations(self._chips, shared, *_moments_of_all(members, shared)),
        )
