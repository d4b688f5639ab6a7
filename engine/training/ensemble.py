"""Train an ensemble of any family: fit its members, calibrate them, describe them, export them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import onnx
import torch
from msgspec import structs
from torch import nn

from ...models.format.card import Card, Target, Training
from ...models.format.model import Model
from ...models.networks.architectures import Architecture
from ...models.networks.export import export
from ..data import description
from ..data.batches import Crop
from ..data.chips import Chips
from ..families.family import AnyMember, Learning
from ..support.feedback import Feedback
from . import applicability
from .budget import TimeBudget, ValidationEffort
from .checkpoints import Checkpoint
from .fitting import History, fit
from .learner import Learner, TrainingRun
from .stopping import StoppingRule
from .validation import CROP_SIDE, Validator

Validation = TypeVar("Validation")

_APPLICABILITY_LABELS = 5000


@dataclass(frozen=True)
class TrainedEnsemble(Generic[Validation]):
    """The members that a training has made, and what its report needs."""

    card: Card
    """The card of the whole ensemble."""
    members: list[Model]
    history: History
    validation: Validation
    """What the family found on the held-out labels."""
    band_importance: dict[str, float]
    checkpoint: Checkpoint
    """The caller removes the checkpoint once the model is saved."""


def train_ensemble(
    learning: Learning[AnyMember, Validation],
    architectures: Sequence[Architecture],
    run: TrainingRun,
    budget: TimeBudget,
    for_report: bool,
    feedback: Feedback,
) -> TrainedEnsemble[Validation]:
    """Train one member for each entry in `architectures`.

    The importance of the bands is measured only if `for_report` is set.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        untrained = [learning.new_member(architecture) for architecture in architectures]
    learners = [
        Learner(member, index, architectures[index], learning, run)
        for index, member in enumerate(untrained)
    ]
    checkpoint = Checkpoint(run, learning, untrained)
    deadline = budget.fitting_deadline(len(learners), for_report)
    history = fit(learners, StoppingRule(learning.is_logarithmic), deadline, checkpoint, feedback)

    steps = history.steps[-1] if math.isfinite(budget.seconds) else math.inf
    effort = ValidationEffort.after(steps, len(learners))
    validator = Validator(learners, effort.cells)
    members = [learner.average for learner in learners]
    scores, validation = learning.calibrate(members, validator.held_out, feedback)
    names = ", ".join(dict.fromkeys(architecture.name for architecture in architectures))
    training = Training(names, learning.loss, run.chips.label_count, history.best_step, scores)
    card = _card(learning.targets, architectures, run, training)
    card = learning.complete(card, members, validator.shared(effort.shared_cells))
    importance = validator.band_importance(effort.importance_cells) if for_report else {}

    member_card = structs.replace(card, members=1)
    models = [
        Model("the model", member_card, export_member(member, member.outputs, run.chips))
        for member in members
    ]
    return TrainedEnsemble(card, models, history, validation, importance, checkpoint)


def _card(
    targets: Sequence[Target],
    architectures: Sequence[Architecture],
    run: TrainingRun,
    training: Training,
) -> Card:
    """Return the part of the card that is the same for every family."""
    chips = run.chips
    predictors, _ = chips.sampled(_APPLICABILITY_LABELS)
    folds = run.folds.of_sample[: len(predictors)]
    scaling = description.scaling(chips.pixel_sample)
    size = chips.pixel_size
    overlaps = [a.overlap for a in architectures if a.overlap is not None]
    return Card(
        bands=description.bands(chips.pixel_sample, chips.band_names, chips.optional.tolist()),
        targets=list(targets),
        members=len(architectures),
        pixel_size=size.sides if size else None,
        pixel_size_is_true=bool(size and size.is_true),
        overlap=max(overlaps) if len(overlaps) == len(architectures) else None,
        applicability=applicability.fit(predictors.T, folds, [*scaling.centre], [*scaling.scale]),
        training=training,
    )


def export_member(member: nn.Module, outputs: Sequence[str], chips: Chips) -> onnx.ModelProto:
    """Return a member's ONNX graph, checked against PyTorch on a crop of the training data."""
    # The crop is not square, so that the check would notice if height and width were swapped.
    example = torch.from_numpy(chips.batch([Crop(0, 0, 0)], CROP_SIDE).predictors[:, :, :-3])
    return export(member.cpu(), outputs, example.permute(0, 3, 1, 2).contiguous())
