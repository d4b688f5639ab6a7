"""Train a student on a teacher's chips, and measure how far it deviates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from ...models.format.card import Card, Distilled, Scores, Target
from ...models.format.model import Model, ensemble_targets
from ...models.networks import student
from ...models.networks.member import RegressionMember
from ..data import description
from ..data.chips import Chips
from ..data.held_out import HeldOut
from ..statistics.correlation.function import pooled
from ..support.arrays import Floats
from ..support.feedback import Feedback
from .budget import TimeBudget, ValidationEffort
from .checkpoints import Checkpoint
from .ensemble import export_member
from .fitting import fit
from .learner import Learner, TrainingRun
from .stopping import StoppingRule
from .teacher import MEAN, PLANES, SD, SHARE, Teacher
from .validation import Validator

_LEAST_SD = 0.05
"""Of the means' spread. Deviations are measured in the teacher's standard deviation, or in this."""

_LEAST_STEPS = 3000
"""A teacher's labels have no noise to overfit, so a stall before these only looks like the end."""

_BEYOND = 0.3
"""Knots further beyond a bound than this have no effect, and need not be matched."""


_SAMPLED_LABELS = 20_000


@dataclass(frozen=True)
class Imitation:
    """The student's `Objective`: its distance from the teacher's moments and knots."""

    targets: Sequence[Target]
    is_logarithmic: bool = False

    def losses(
        self, member: RegressionMember, outputs: Tensor, labels: Floats, shift: float = 0.5
    ) -> tuple[Tensor, Tensor]:
        planes, found = torch.from_numpy(labels.T.copy()).to(outputs.device), []
        parts = zip(
            member.heads,
            outputs.chunk(len(member.heads), 1),
            planes.split_with_sizes([PLANES] * len(member.heads)),
            strict=True,
        )
        for index, (head, own, wanted) in enumerate(parts):
            centre, scale = member.labels.centre[index], member.labels.scale[index]
            sd, knots = wanted[SD] / scale, (wanted[SHARE + 1 :] - centre) / scale
            mean, variance = (part[0, 0] for part in head.moments(own))
            errors = head.knots(own)[0] - knots
            for bound, side in ((head.low, 1), (head.high, -1)):
                if bound is not None:
                    beyond = (
                        torch.maximum(side * (knots - bound), side * (knots + errors - bound))
                        < -_BEYOND
                    )
                    errors = errors * ~beyond
            apart = (variance * student.share(own)[0, 0] + 1e-8).sqrt() - sd * wanted[SHARE].sqrt()
            misses = mean - (wanted[MEAN] - centre) / scale, variance.sqrt() - sd, apart
            total = sum(miss.abs() for miss in misses) + errors.abs().mean(0)
            found.append(total / (sd + sd.mean() + _LEAST_SD))
        losses = torch.stack(found)
        return losses.sum(1), torch.full((len(found),), losses.shape[1], device=outputs.device)


def _deviation(member: RegressionMember, held_out: HeldOut) -> list[Scores]:
    """Return how far the student is off on held-out ground, as shares of the ensemble's sd (RMS)."""
    means, variances, _ = member.describe_labels(held_out.outputs)
    found: list[Scores] = []
    for index, wanted in enumerate(np.split(held_out.labels.T.astype(float), len(means))):
        raw = member.as_tensor(held_out.outputs).chunk(len(means), 1)[index]
        share = student.share(raw)[0, 0].cpu().numpy()
        size = math.sqrt(np.square(wanted[SD]).mean()) or float(wanted[MEAN].std()) or 1.0
        misses = {"mean": means[index] - wanted[MEAN]}
        for name, own, other in (
            ("aleatoric", 1 - share, 1 - wanted[SHARE]),
            ("epistemic", share, wanted[SHARE]),
        ):
            misses[name] = np.sqrt(variances[index] * own) - wanted[SD] * np.sqrt(other.clip(0))
        found.append(
            {name: math.sqrt(np.square(miss).mean()) / size for name, miss in misses.items()}
        )
    return found


def _optional(teacher: Teacher, chips: Chips) -> list[bool]:
    """A student can do without a band only if it has seen the teacher do so."""
    return [
        band.optional and bool(seen)
        for band, seen in zip(teacher.card.bands, chips.optional, strict=True)
    ]


def _card(
    teacher: Teacher, chips: Chips, targets: Sequence[Target], deviation: list[Scores]
) -> Card:
    ensemble, card = teacher.ensemble, teacher.card
    seen = description.bands(chips.pixel_sample, chips.band_names, _optional(teacher, chips))
    return structs.replace(
        card,
        bands=[
            structs.replace(own, range=band.range or own.range)
            for band, own in zip(card.bands, seen, strict=True)
        ],
        targets=list(targets),
        members=min(2, ensemble.members),
        distribution="quantile" if teacher.variances == len(targets) else "normal",
        pixel_size=chips.pixel_size,
        tile_size=None,
        overlap=student.STUDENT.overlap,
        errors=pooled([model.card.errors for model in ensemble.models])
        if teacher.variances
        else None,
        distilled=Distilled(ensemble.members, deviation),
    )


def train_student(
    teacher: Teacher, run: TrainingRun, budget: TimeBudget, feedback: Feedback
) -> Model:
    """Train one small network on the teacher's predictions, which are the labels of the chips."""
    chips, variances = run.chips, teacher.variances
    targets = [
        structs.replace(target, has_variance=index < variances)
        for index, target in enumerate(ensemble_targets(teacher.ensemble.models))
    ]
    predictors = description.scaling(chips.pixel_sample)
    means = description.scaling(chips.sampled(_SAMPLED_LABELS)[1][:, MEAN::PLANES])
    optional = np.flatnonzero(_optional(teacher, chips)).tolist()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        build = student.STUDENT.build
        member = RegressionMember(build, student.Mimic, predictors, optional, means, targets)
    objective = Imitation(targets)
    learner = Learner(member, 0, student.STUDENT, objective, run)
    checkpoint, rule = (
        Checkpoint(run, objective, [member]),
        StoppingRule(waiting_since=_LEAST_STEPS),
    )
    history = fit([learner], rule, budget.distilling_deadline(), checkpoint, feedback)

    held_out = Validator([learner], ValidationEffort.after(history.steps[-1], 1).cells).held_out
    card = _card(teacher, chips, targets, _deviation(learner.average, held_out))
    stand_ins = student.StandIns(learner.average, variances, teacher.ensemble.members == 1)
    graph = export_member(stand_ins, member.outputs, chips)
    checkpoint.remove()
    return Model("the distilled model", card, graph)
