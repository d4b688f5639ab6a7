"""Train an ensemble of any family: fit its members, calibrate them, describe them, export them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import onnx
import torch
from msgspec import structs
from torch import nn

from ...models.format.card import Card, Provenance, Target, Training
from ...models.format.model import Model
from ...models.networks.architectures import Architecture
from ...models.networks.export import export
from ..data import description
from ..data.batches import Crop
from ..data.chips import Chips
from ..data.held_out import HeldOut
from ..families.family import AnyMember, ComparesDates, Learning
from ..support.feedback import Feedback
from . import applicability
from .budget import TimeBudget, ValidationEffort
from .checkpoints import Checkpoint
from .choice import Further, fit_members
from .fitting import History
from .learner import TrainingRun
from .validation import CROP_SIDE, Validator, band_groups, dated_table

Validation = TypeVar("Validation")

_APPLICABILITY_LABELS = 15_000


@dataclass(frozen=True)
class TrainedEnsemble(Generic[Validation]):
    """The members that a training has made, and what its report needs."""

    card: Card
    """The card of the whole ensemble."""
    members: list[Model]
    history: History
    held_out: HeldOut
    validation: Validation
    """What the family found on the held-out labels."""
    band_importance: dict[str, float]
    checkpoints: list[Checkpoint]
    """The caller removes the checkpoints once the model is saved."""
    effort: ValidationEffort


def train_ensemble(
    learning: Learning[AnyMember, Validation],
    architectures: Sequence[Architecture],
    run: TrainingRun,
    budget: TimeBudget,
    for_report: bool,
    feedback: Feedback,
    further: Further | None = None,
    provenance: Provenance | None = None,
    effort: ValidationEffort | None = None,
) -> TrainedEnsemble[Validation]:
    """Train one member for each entry in `architectures`, leaving time `for_report` if it is set.

    `further` is an architecture with a longer reach, which replaces those where it is better.
    Ensembles that are validated with the same `effort` are scored on the same labels.
    """
    deadline = budget.fitting_deadline(len(architectures), for_report)
    learners, fits = fit_members(learning, architectures, further, run, deadline, feedback)
    history = fits[0].history

    steps = history.steps[-1] if math.isfinite(budget.seconds) else math.inf
    effort = effort or ValidationEffort.after(steps, len(learners))
    validator = Validator(learners, effort.sites)
    members = [learner.average for learner in learners]
    importance = validator.band_importance(effort.importance_sites)
    scores, validation = learning.calibrate(members, validator.held_out, feedback)
    chosen = [learner.architecture for learner in learners]
    training = Training(
        architecture=", ".join(dict.fromkeys(architecture.name for architecture in chosen)),
        loss=learning.loss,
        labels=run.chips.label_count,
        steps=history.best_step,
        scores=scores,
        ran_out_of_time=any(fitted.history.ran_out_of_time for fitted in fits),
        label_hashes=run.chips.label_hashes(),
        provenance=provenance,
    )
    card = _card(learning.targets, chosen, run, training, importance)
    card = learning.complete(card, members, validator.shared(effort.shared_sites))
    if isinstance(learning, ComparesDates) and (dated := dated_table(learners, effort.sites)):
        card = learning.with_dates(card, members, dated)

    member_card = structs.replace(card, members=1)
    models = [
        Model("the model", member_card, export_member(member, member.outputs, run.chips))
        for member in members
    ]
    checkpoints = [fitted.checkpoint for fitted in fits]
    return TrainedEnsemble(
        card, models, history, validator.held_out, validation, importance, checkpoints, effort
    )


def _card(
    targets: Sequence[Target],
    architectures: Sequence[Architecture],
    run: TrainingRun,
    training: Training,
    importance: dict[str, float],
) -> Card:
    """Return the part of the card that is the same for every family."""
    chips = run.chips
    predictors, _ = chips.sampled(_APPLICABILITY_LABELS)
    area = applicability.fit(
        predictors,
        run.folds.of_sample[: len(predictors)],
        run.folds.units.of_sample[: len(predictors)],
        chips.scaling,
        np.array([*importance.values()]) @ np.array([*band_groups(chips.band_names).values()]),
    )
    size = chips.pixel_size
    overlaps = [own for a in architectures if (own := a.overlap_for(chips.cell)) is not None]
    return Card(
        bands=description.bands(
            chips.pixel_sample, chips.band_names, chips.optional.tolist(), chips.categories
        ),
        targets=list(targets),
        members=len(architectures),
        pixel_size=size.sides if size else None,
        pixel_size_is_true=bool(size and size.is_true),
        cell=chips.cell,
        overlap=max(overlaps) if len(overlaps) == len(architectures) else None,
        applicability=area,
        training=training,
    )


def export_member(member: nn.Module, outputs: Sequence[str], chips: Chips) -> onnx.ModelProto:
    """Return a member's ONNX graph, checked against PyTorch on a crop of the training data."""
    # The crop is not square, so that the check would notice if height and width were swapped.
    example = torch.from_numpy(chips.batch([Crop(0, 0, 0)], CROP_SIDE).predictors[:, :, :-3])
    return export(member.cpu(), outputs, example.permute(0, 3, 1, 2).contiguous())
