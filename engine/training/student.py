"""Train a student on a teacher's chips, and measure how far it deviates."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from ...models import student
from ...models.card import Card, Distilled, Scores, Target
from ...models.member import Member
from ...models.model import Model
from ...models.networks import LEAN_OVERLAP
from ..arrays import Floats
from ..correlation.function import pooled
from ..feedback import Feedback
from . import description
from .checkpoints import Checkpoint
from .chips import Chips
from .devices import Device
from .ensemble import export_member
from .fitting import fit
from .folds import Folds
from .learner import Learner, recipe_for
from .teacher import MEAN, PLANES, SD, SHARE, Teacher
from .validation import hold_out

_LEAST_SD = 0.05
"""Of the means' spread. Deviations are measured in the teacher's standard deviation, or in this."""

_LEAST_STEPS = 3000
"""A teacher's labels have no noise to overfit, so a stall before these only looks like the end."""

_BEYOND = 0.3
"""Knots further beyond a bound than this have no effect, and need not be matched."""


class _Pupil(Learner):
    def losses(
        self, member: Member, raw: Tensor, labels: Floats, shift: float
    ) -> tuple[Tensor, Tensor]:
        planes, found = torch.from_numpy(labels.T.copy()).to(raw.device), []
        parts = zip(
            member.heads,
            raw.chunk(len(member.heads), 1),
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
        return losses.sum(1), torch.full((len(found),), losses.shape[1], device=raw.device)


def _deviation(learner: Learner, chips: Chips, cells: int) -> list[Scores]:
    """On held-out ground, as shares of the ensemble's standard deviation (RMS)."""
    held = hold_out([learner], chips, cells)
    means, variances, _ = learner.describe(held.raw[0])
    found: list[Scores] = []
    for index, wanted in enumerate(np.split(held.labels[0].astype(float), len(means))):
        raw = held.raw[0].chunk(len(means), 1)[index]
        share = student.share(raw)[0, 0].numpy()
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
    seen = description.bands(chips.pixels, chips.names, _optional(teacher, chips))
    return structs.replace(
        card,
        bands=[
            structs.replace(own, range=band.range or own.range)
            for band, own in zip(card.bands, seen, strict=True)
        ],
        targets=list(targets),
        members=min(2, ensemble.members),
        distribution="quantile" if ensemble.variances == len(targets) else "normal",
        pixel_size=chips.pixel_size,
        tile_size=None,
        overlap=LEAN_OVERLAP,
        errors=pooled([model.card.errors for model in ensemble.models])
        if ensemble.variances
        else None,
        distilled=Distilled(ensemble.members, deviation),
    )


def train_student(
    teacher: Teacher,
    chips: Chips,
    folds: Folds,
    device: Device,
    deadline: float,
    feedback: Feedback,
) -> Model:
    ensemble = teacher.ensemble
    targets = [
        structs.replace(t, has_variance=i < ensemble.variances)
        for i, t in enumerate(ensemble.targets)
    ]
    labels = chips.at_pool(20_000)[:, chips.bands : -2]
    optional = np.flatnonzero(_optional(teacher, chips)).tolist()
    scalings = description.scaling(chips.pixels), description.scaling(labels[:, MEAN::PLANES])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        member = Member(student.network, student.Mimic, scalings[0], optional, scalings[1], targets)
    recipe = recipe_for("lean", "crps", device)
    learner = _Pupil(member, 0, chips, folds, recipe, device)
    checkpoint = Checkpoint(chips.digest.hexdigest(), str(member), targets, recipe, device)
    closing = 1.5 + min(0.08 * (deadline - time.monotonic()), 60)
    history = fit([learner], 0, False, deadline - closing, checkpoint, feedback, _LEAST_STEPS)
    card = _card(
        teacher,
        chips,
        targets,
        _deviation(learner, chips, int(np.clip(history.steps[-1] / 5, 4, 128))),
    )
    graph = export_member(
        student.StandIns(learner.average, ensemble.variances, ensemble.members == 1), chips
    )
    checkpoint.remove()
    return Model("the distilled model", card, graph)
