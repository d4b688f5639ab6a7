"""From chips to calibrated, exported members."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import torch
from msgspec import structs

from ...jobs.errors import Refusal
from ...jobs.train import Train
from ...models import heads
from ...models.card import Card, Target, Training
from ...models.export import export
from ...models.member import Member
from ...models.model import MEANS, QUANTILES, VARIANCES, Model
from ...models.networks import ARCHITECTURES, LEAN_OVERLAP
from ..arrays import Floats
from ..cards import shape_of, titles
from ..feedback import Feedback
from ..reports.verdicts import verdict
from ..scores.forecasts import Forecasts
from . import applicability, description
from .calibration import calibrate, normal_suffices
from .checkpoints import Checkpoint
from .chips import Chips
from .devices import Device
from .diagnosis import band_importance, error_correlation
from .fitting import History, fit
from .folds import LEAST_LABELS, Folds
from .learner import Learner, recipe_for
from .validation import SIDE, forecasts, hold_out

_SAMPLE = 20_000
_CELLS = 128


@dataclass(frozen=True)
class Trained:
    card: Card
    """The whole ensemble's."""
    members: list[Model]
    history: History
    held_out: list[Forecasts]
    verdicts: list[str]
    """Both per target."""
    importance: dict[str, float]
    checkpoint: Checkpoint


def _members(job: Train, chips: Chips, labels: Floats, targets: Sequence[Target]) -> list[Member]:
    """Untrained. `labels` is a sample, as (label, target)."""
    targets = description.with_units(targets, job.units)
    for title, values in zip(titles(targets), labels.T, strict=True):
        if (count := int((~np.isnan(values)).sum())) < LEAST_LABELS:
            raise Refusal(
                f"There are only {count} labels of {title}; at least {LEAST_LABELS} are needed."
            )
    head: type[heads.Head] = heads.ConstantNormal if job.loss == "mse" else heads.Normal
    if job.loss != "mse" and job.distribution != "normal":
        head, targets = (
            heads.Quantile,
            list(map(description.bounded, targets, chips.low, chips.high)),
        )
    scalings = description.scaling(chips.pixels), description.scaling(labels)
    network, optional = ARCHITECTURES[job.architecture], np.flatnonzero(chips.optional).tolist()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        return [
            Member(network, head, scalings[0], optional, scalings[1], targets)
            for _ in range(job.members)
        ]


def export_member(member: torch.nn.Module, chips: Chips) -> onnx.ModelProto:
    """It is checked on a crop of the training data."""
    example = torch.from_numpy(chips.crop(0, 0, 0, SIDE)[None, :, :-3, : chips.bands])
    return export(
        member.cpu(), (MEANS, VARIANCES, QUANTILES), example.permute(0, 3, 1, 2).contiguous()
    )


def train_ensemble(
    job: Train,
    chips: Chips,
    folds: Folds,
    targets: Sequence[Target],
    device: Device,
    deadline: float,
    feedback: Feedback,
) -> Trained:
    sample = chips.at_pool(_SAMPLE)
    fresh, recipe = (
        _members(job, chips, sample[:, chips.bands : -2], targets),
        recipe_for(job.architecture, job.loss, device),
    )
    targets, flexible = list(fresh[0].targets), isinstance(fresh[0].heads[0], heads.Quantile)
    learners = [Learner(m, i, chips, folds, recipe, device) for i, m in enumerate(fresh)]
    settings = job.members, job.seed, targets, recipe, device
    checkpoint = Checkpoint(chips.digest.hexdigest(), str(fresh[0]), settings)

    # What follows the fit takes some seconds, and a sixth of the fit's time where that is short.
    closing = (
        1
        + 0.3 * job.members
        + 2.5 * bool(job.report)
        + min(0.16 * (deadline - time.monotonic()), 900)
    )
    history = fit(
        learners, job.seed, job.loss == "likelihood", deadline - closing, checkpoint, feedback
    )
    effort = history.steps[-1] if job.minutes else math.inf
    held = hold_out(learners, chips, int(np.clip(effort / 5, 4, _CELLS)))
    held_out = []
    for index, title in enumerate(titles(targets)):
        predict = partial(forecasts, learners, held, index)
        factor = calibrate([learner.average.heads[index].spread for learner in learners], predict)
        held_out.append(predict())
        feedback.info(f"Calibration multiplies the spread of {title} by {factor:.2f}.")
    if flexible and job.distribution == "auto" and all(map(normal_suffices, held_out, targets)):
        flexible, held_out = False, [own.as_normal() for own in held_out]
        targets = [structs.replace(target, low=None, high=None) for target in targets]

    scores, scaling = [own.scores() for own in held_out], description.scaling(chips.pixels)
    labelled = sample[:5000, : chips.bands].T, folds.of_pool[:5000]
    cells = int(np.clip(effort / 4, 2 * job.members, 2 * _CELLS) // job.members)
    card = Card(
        bands=description.bands(chips.pixels, chips.names, chips.optional.tolist()),
        targets=targets,
        members=job.members,
        distribution="quantile" if flexible else "normal",
        pixel_size=chips.pixel_size,
        overlap=LEAN_OVERLAP if job.architecture == "lean" else None,
        applicability=applicability.fit(*labelled, [*scaling.centre], [*scaling.scale]),
        errors=error_correlation(learners, held, chips, max(2, cells)),
        training=Training(
            job.architecture, job.loss, chips.count, history.steps[history.best], scores
        ),
    )
    verdicts = []
    for title, target, own in zip(titles(targets), targets, scores, strict=True):
        verdicts.append(
            verdict(f"On held-out ground, a member's map of {title}", own, target.units)
        )
        feedback.info(f"The distribution of {title} is {shape_of(card.distribution, target)}.")
        feedback.info(verdicts[-1])
    cells = int(np.clip(effort / 100, 1, 12))
    importance = band_importance(learners, held, chips, cells) if job.report else {}
    members = [
        Model("the model", structs.replace(card, members=1), export_member(learner.average, chips))
        for learner in learners
    ]
    return Trained(card, members, history, held_out, verdicts, importance, checkpoint)
