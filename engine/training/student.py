"""Distillation: train one small network, the student, to predict what an ensemble predicts.

The ensemble is called the teacher. Its predictions are the labels in the chips, and `teacher.py`
says which channels they have. After the fit, the student is compared with it on held-out ground.
"""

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
from ...models.networks.architectures import NEAR, Architecture
from ...models.networks.heads import Head
from ...models.networks.member import RegressionMember
from ..data import description
from ..data.chips import Chips
from ..data.held_out import HeldOut
from ..statistics.correlation.function import pooled
from ..support.feedback import Feedback
from .budget import TimeBudget, ValidationEffort
from .checkpoints import Checkpoint
from .ensemble import export_member
from .fitting import fit
from .learner import Learner, TrainingRun
from .progress import Progress
from .stopping import Phase, StoppingRule
from .teacher import CHANNELS_PER_TARGET, EPISTEMIC_SHARE, FIRST_KNOT, MEAN, SD, Teacher
from .validation import Validator

_LEAST_SD = 0.05
"""The loss divides the student's errors by the teacher's standard deviation, and by at least this.

It is in standardised units, and so a share of the spread of the teacher's means.
"""

_LEAST_STEPS = 3000
"""A stall of the loss before this step is ignored: a teacher's labels have no noise to overfit."""

_PHASES = Phase(1, False, 0.003), Phase(0.3, False, 0.003)
"""Crops stay upright, because the teacher may have learnt a direction."""

_BEYOND_BOUND = 0.3
"""A knot that lies further beyond a bound than this has no effect, and need not be matched."""

_SAMPLED_LABELS = 20_000


def _knot_errors(head: Head, raw: Tensor, teacher_knots: Tensor) -> Tensor:
    """Return the student's knots minus the teacher's, or 0 where both lie far beyond a bound."""
    errors = head.knots(raw)[0] - teacher_knots
    for bound, inwards in ((head.low, 1), (head.high, -1)):
        if bound is not None:
            teacher_inside = inwards * (teacher_knots - bound)
            student_inside = inwards * (teacher_knots + errors - bound)
            both_beyond = torch.maximum(teacher_inside, student_inside) < -_BEYOND_BOUND
            errors = errors * ~both_beyond
    return errors


@dataclass(frozen=True)
class Imitation:
    """The student's `Objective`: its distance from the teacher's moments and knots."""

    targets: Sequence[Target]
    is_logarithmic: bool = False

    def losses(
        self, member: RegressionMember, outputs: Tensor, labels: Tensor, shift: Tensor | float = 0.5
    ) -> tuple[Tensor, Tensor]:
        """Return the sum of the loss and the number of labels, for each target.

        The loss adds the absolute errors of the mean, the standard deviation, the epistemic
        standard deviation and, on average, the knots. It is relative to the teacher's spread.
        """
        is_known = ~labels[:, 0].isnan()
        count = is_known.sum()
        channels = labels.nan_to_num().T.contiguous()
        by_target = zip(
            member.heads,
            outputs.chunk(len(member.heads), 1),
            channels.split_with_sizes([CHANNELS_PER_TARGET] * len(member.heads)),
            strict=True,
        )
        target_losses = []
        for index, (head, raw, teacher) in enumerate(by_target):
            centre, scale = member.labels.centre[index], member.labels.scale[index]
            teacher_sd = teacher[SD] / scale
            teacher_knots = (teacher[FIRST_KNOT:] - centre) / scale
            mean, variance = (moment[0, 0] for moment in head.moments(raw))
            knot_errors = _knot_errors(head, raw, teacher_knots)
            epistemic_sd = (variance * student.epistemic_share(raw)[0, 0] + 1e-8).sqrt()
            epistemic_error = epistemic_sd - teacher_sd * teacher[EPISTEMIC_SHARE].sqrt()
            mean_error = mean - (teacher[MEAN] - centre) / scale
            sd_error = variance.sqrt() - teacher_sd
            moment_errors = mean_error, sd_error, epistemic_error
            total = sum(error.abs() for error in moment_errors) + knot_errors.abs().mean(0)
            usual_sd = teacher_sd.sum() / count.clamp(min=1)
            target_losses.append(total / (teacher_sd + usual_sd + _LEAST_SD))
        return (torch.stack(target_losses) * is_known).sum(1), count.repeat(len(target_losses))


def _deviation(member: RegressionMember, held_out: HeldOut) -> list[Scores]:
    """Return how far the student is from the teacher on held-out ground, for each target.

    The mean and the aleatoric and epistemic standard deviations are compared. Each deviation is a
    root mean square, as a share of the teacher's total standard deviation.
    """
    means, variances, _ = member.describe_labels(held_out.outputs)
    deviations: list[Scores] = []
    for index, teacher in enumerate(np.split(held_out.labels.T.astype(float), len(means))):
        raw = member.as_tensor(held_out.outputs).chunk(len(means), 1)[index]
        epistemic_share = student.epistemic_share(raw)[0, 0].cpu().numpy()
        # If the teacher gives no spread, the spread of its means serves as the unit.
        unit = math.sqrt(np.square(teacher[SD]).mean()) or float(teacher[MEAN].std()) or 1.0
        errors = {"mean": means[index] - teacher[MEAN]}
        for name, student_share, teacher_share in (
            ("aleatoric", 1 - epistemic_share, 1 - teacher[EPISTEMIC_SHARE]),
            ("epistemic", epistemic_share, teacher[EPISTEMIC_SHARE]),
        ):
            student_sd = np.sqrt(variances[index] * student_share)
            errors[name] = student_sd - teacher[SD] * np.sqrt(teacher_share.clip(0))
        deviations.append(
            {name: math.sqrt(np.square(error).mean()) / unit for name, error in errors.items()}
        )
    return deviations


def _optional_bands(teacher: Teacher, chips: Chips) -> list[bool]:
    """Return for each band whether the student may do without it.

    It may only if the teacher may, and if enough of the student's labels lack the band.
    """
    return [
        band.optional and bool(is_often_missing)
        for band, is_often_missing in zip(teacher.card.bands, chips.optional, strict=True)
    ]


def _card(
    teacher: Teacher,
    chips: Chips,
    architecture: Architecture,
    targets: Sequence[Target],
    deviation: list[Scores],
) -> Card:
    """Return the student's card, which is the teacher's except where distillation changes it."""
    ensemble = teacher.ensemble
    optional = _optional_bands(teacher, chips)
    student_bands = description.bands(
        chips.pixel_sample, chips.band_names, optional, chips.categories
    )
    bands = [
        structs.replace(band, range=teacher_band.range or band.range)
        for teacher_band, band in zip(teacher.card.bands, student_bands, strict=True)
    ]
    errors = None
    if teacher.variance_count:
        errors = pooled([model.card.errors for model in ensemble.models])
    size = chips.pixel_size
    return structs.replace(
        teacher.card,
        bands=bands,
        targets=list(targets),
        members=min(2, ensemble.members),  # Two stand-in members carry the epistemic variance.
        distribution="quantile" if teacher.variance_count == len(targets) else "normal",
        pixel_size=size.sides if size else None,
        pixel_size_is_true=bool(size and size.is_true),
        tile_size=None,
        overlap=architecture.overlap_for(ensemble.cell),
        errors=errors,
        distilled=Distilled(ensemble.members, deviation),
    )


def train_student(
    teacher: Teacher, run: TrainingRun, budget: TimeBudget, feedback: Feedback
) -> Model:
    """Train one small network on the teacher's predictions, which are the labels of the chips."""
    chips = run.chips
    targets = [
        structs.replace(target, has_variance=index < teacher.variance_count)
        for index, target in enumerate(ensemble_targets(teacher.ensemble.models))
    ]
    _, labels = chips.sampled(_SAMPLED_LABELS)
    label_scaling = description.scaling(labels[:, MEAN::CHANNELS_PER_TARGET])
    optional = np.flatnonzero(_optional_bands(teacher, chips)).tolist()
    trainings = [model.card.training for model in teacher.ensemble.models]
    is_near = all(own and own.architecture == NEAR.name for own in trainings)
    architecture = student.NEAR_STUDENT if is_near else student.STUDENT
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        member = RegressionMember(
            architecture.build,
            student.StudentHead,
            chips.scaling,
            optional,
            label_scaling,
            targets,
        )
    objective = Imitation(targets)
    learner = Learner(member, 0, architecture, objective, run)
    checkpoint = Checkpoint(run, objective, [member])
    rule = StoppingRule(phases=_PHASES, waiting_since=_LEAST_STEPS)
    history = fit([learner], rule, checkpoint, Progress(budget.distilling_deadline(), feedback))

    effort = ValidationEffort.after(history.steps[-1], members=1)
    held_out = Validator([learner], effort.sites).held_out
    card = _card(teacher, chips, architecture, targets, _deviation(learner.average, held_out))
    is_one_member = teacher.ensemble.members == 1
    stand_ins = student.StandIns(learner.average, teacher.variance_count, is_one_member)
    graph = export_member(stand_ins, member.outputs, chips)
    checkpoint.remove()
    return Model("the distilled model", card, graph)
