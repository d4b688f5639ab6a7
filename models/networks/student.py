"""A student: one network that gives what an ensemble gives.

Its file holds two stand-in members, one epistemic standard deviation on either side of the mean.
Merged as any members are, they give the student's mean, aleatoric and epistemic variance.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..format.knots import KNOTS
from .architectures import LEAN
from .heads import Quantile
from .member import RegressionMember
from .unets import lean

STUDENT = replace(LEAN, name="student", build=partial(lean, widths=(32, 40, 56, 80)))
"""A wider lean UNet."""


class Mimic(Quantile):
    """The knots are those of the whole mixture. One more output is the epistemic share."""

    size = KNOTS + 1

    def _each(self, raw: Tensor) -> list[Tensor]:
        return super()._each(raw[:, :KNOTS])


def share(raw: Tensor) -> Tensor:
    """The variance's epistemic share, from one target's raw outputs."""
    return torch.sigmoid(raw[:, KNOTS:] - 2)


class StandIns(torch.nn.Module):
    """`variances` is for how many targets the teacher has one; `lone`, whether it is one member."""

    def __init__(self, student: RegressionMember, variances: int, lone: bool) -> None:
        super().__init__()
        self.student, self._variances, self._lone = student, variances, lone

    def forward(self, predictors: Tensor) -> tuple[Tensor, ...]:
        student, count = self.student, self._variances
        raw = student.network(student.standardise(predictors))
        means, totals, knots = student.describe(raw)
        if self._lone:
            return means, totals[:, : max(1, count)], knots
        parts = raw.split_with_sizes([Mimic.size] * len(student.heads), 1)
        # Without a variance, all the spread that there is lies between the members.
        shares = [share(own) if i < count else own[:, :1] * 0 + 1 for i, own in enumerate(parts)]
        epistemic = totals * torch.cat(shares, 1)
        aleatoric, apart = (totals - epistemic)[:, : max(1, count)], epistemic.sqrt()
        return tuple(
            torch.cat(pair, 1)
            for pair in ((means - apart, means + apart), (aleatoric,) * 2, (knots,) * 2)
        )
