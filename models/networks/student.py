"""A student: one network that gives what an ensemble gives.

Its file holds two stand-in members, one epistemic standard deviation on either side of the mean.
When they are merged like any other members, they give the student's mean and its aleatoric and
epistemic variances.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..format.knots import KNOTS
from .architectures import LEAN, NEAR
from .heads import Quantile
from .member import RegressionMember
from .unets import lean, near

STUDENT = replace(LEAN, name="student", build=partial(lean, widths=(32, 40, 56, 80)))
"""The student's architecture, which is a wider lean UNet."""

NEAR_STUDENT = replace(NEAR, name="near student", build=partial(near, width=32))
"""The student of members that see only two pixels far, so that it sees no further than they do."""


class StudentHead(Quantile):
    """A head whose knots describe a whole ensemble. One more output gives the epistemic share."""

    size = KNOTS + 1

    def _knot_list(self, raw: Tensor) -> list[Tensor]:
        return super()._knot_list(raw[:, :KNOTS])


def epistemic_share(raw: Tensor) -> Tensor:
    """Return the share of the variance that is epistemic, from one target's raw outputs."""
    return torch.sigmoid(raw[:, KNOTS:] - 2)


class StandIns(torch.nn.Module):
    """The student as it is saved: a module that gives the outputs of its two stand-in members.

    `variance_count` is the number of targets for which the teacher has a variance. If the teacher
    `is_one_member`, there is no epistemic variance, and the student is saved as one member too.
    """

    def __init__(self, student: RegressionMember, variance_count: int, is_one_member: bool) -> None:
        super().__init__()
        self.student = student
        self._variance_count = variance_count
        self._is_one_member = is_one_member

    def forward(self, predictors: Tensor) -> tuple[Tensor, ...]:
        student = self.student
        raw = student.network(student.standardise(predictors))
        means, variances, knots = student.describe(raw)
        variance_channels = max(1, self._variance_count)
        if self._is_one_member:
            return means, variances[:, :variance_channels], knots
        shares = []
        by_target = raw.split_with_sizes([StudentHead.size] * len(student.heads), 1)
        for index, target_raw in enumerate(by_target):
            if index < self._variance_count:
                shares.append(epistemic_share(target_raw))
            else:
                # Without a variance, all the spread lies between the members. So the share is 1.
                shares.append(target_raw[:, :1] * 0 + 1)
        epistemic = variances * torch.cat(shares, 1)
        aleatoric = (variances - epistemic)[:, :variance_channels]
        epistemic_sd = epistemic.sqrt()
        return (
            torch.cat([means - epistemic_sd, means + epistemic_sd], 1),
            torch.cat([aleatoric, aleatoric], 1),
            torch.cat([knots, knots], 1),
        )
