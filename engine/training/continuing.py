"""Go on from an earlier model with new labels, and keep whichever of three ensembles is best.

They are the earlier model as it is, that model after more training, and one that is trained afresh.
All are calibrated and scored on the same held-out labels.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import Any, cast

import numpy as np
from msgspec import structs

from ...jobs.errors import Refusal
from ...models.format.card import Start, Training
from ...models.format.model import Model
from ...models.networks.architectures import Architecture
from ...models.networks.member import Member
from ...models.networks.recovery import Recovered, recover
from ..data.chips import Chips
from ..families.family import Learning
from ..support.feedback import Feedback, Stage
from .budget import TimeBudget, ValidationEffort
from .ensemble import TrainedEnsemble

UPDATED, UNCHANGED, FRESH = "updated", "unchanged", "fresh"

_RATE_FACTOR, _RATE_FACTOR_WITHOUT_NORM = 0.3, 0.05
"""A trained network goes on at this share of its learning rate, or less without its batch norm."""

_LEAST_GAIN = 0.05
"""The updated model has learnt from the most labels, so another must be better by this share."""

_SHARES_OF_TIME = {UPDATED: 0.4, UNCHANGED: 0.15, FRESH: 0.45}

_SAMPLE_SIDE = 96

Trainer = Callable[
    [
        Learning[Any, Any],
        Sequence[Architecture] | None,
        TimeBudget,
        Feedback,
        ValidationEffort | None,
    ],
    TrainedEnsemble[Any],
]
"""A function that trains members with these architectures or, given none, as if there were no start."""


@dataclass(frozen=True)
class _Inheritance:
    """Gives a new member the weights of an earlier one. This is an `Architecture.start`."""

    learning: Learning[Any, Any]
    model: Model
    earlier: Recovered

    def __call__(self, member: Member) -> None:
        self.earlier.give_to(member)
        self.learning.inherit(member, self.model.card, self.earlier)

    def __repr__(self) -> str:
        """Return the text by which a checkpoint recognises the same start."""
        return repr([float(layer.weight.sum()) for layer in self.earlier.layers])


def _sample(chips: Chips) -> Any:
    """Return a tile that is made of the chips' pixels, with no gaps."""
    pixels = np.where(np.isnan(chips.pixel_sample), chips.scaling.centre, chips.pixel_sample)
    tile = np.resize(pixels, (_SAMPLE_SIDE // 8, _SAMPLE_SIDE // 8, pixels.shape[1]))
    return np.float32(tile.repeat(8, 0).repeat(8, 1).transpose(2, 0, 1)[None]).copy()


def _error(trained: TrainedEnsemble[Any]) -> float:
    """Return the held-out Brier score of classes, or the CRPS of numbers over all targets."""
    scores = cast(Training, trained.card.training).scores
    errors = [scores[0]["brier"]] if trained.card.classes else [own["crps"] for own in scores]
    return geometric_mean(max(own or 0, 1e-30) for own in errors)


def go_on(
    model: Model,
    learning: Learning[Any, Any],
    chips: Chips,
    members: int,
    train: Trainer,
    budget: TimeBudget,
    feedback: Feedback,
) -> TrainedEnsemble[Any]:
    """Return the best of the three ensembles. Its card has the scores of all."""
    earlier_hashes = model.card.training.label_hashes if model.card.training else []
    if set(earlier_hashes) & set(chips.label_hashes()):
        raise Refusal(
            f"{model.name} has already learnt some of these labels, so they cannot test it, and the "
            "error bars would be too narrow. Give only the new labels, or leave START_MODEL empty."
        )
    recovered = recover(model, _sample(chips))

    def architectures(is_learning: bool) -> list[Architecture]:
        chosen = []
        for earlier in (recovered[index % len(recovered)] for index in range(members)):
            own = earlier.architecture
            factor = is_learning * (_RATE_FACTOR_WITHOUT_NORM if own.has_norm else _RATE_FACTOR)
            rates = {"rate": factor * own.rate, "wide_kernel_rate": factor * own.wide_kernel_rate}
            chosen.append(replace(own, start=_Inheritance(learning, model, earlier), **rates))  # type: ignore[arg-type]
        return chosen

    steps = {
        UPDATED: (f"Going on from {model.name}.", architectures(is_learning=True)),
        UNCHANGED: (f"Now testing {model.name} as it is.", architectures(is_learning=False)),
        FRESH: ("Now training afresh, to compare.", None),
    }
    candidates: dict[str, TrainedEnsemble[Any]] = {}
    done, effort = 0.0, None
    for name, (news, chosen) in steps.items():
        feedback.info(news)
        now, share = time.monotonic(), _SHARES_OF_TIME[name]
        own_budget = TimeBudget(now, (budget.start + budget.seconds - now) * share / (1 - done))
        stage = Feedback() if name == UNCHANGED else Stage(feedback, done, done + share)
        own_learning = copy.deepcopy(learning, {id(chips): chips})  # Calibration changes it.
        candidates[name] = train(own_learning, chosen, own_budget, stage, effort)
        done, effort = done + share, candidates[name].effort

    kept = min(
        candidates, key=lambda own: _error(candidates[own]) / (1 - _LEAST_GAIN * (own != UPDATED))
    )
    best, training = candidates[kept], cast(Training, candidates[kept].card.training)
    scores = {name: cast(Training, own.card.training).scores for name, own in candidates.items()}
    training = structs.replace(
        training,
        start=Start(model.name, kept, scores),
        steps=0 if kept == UNCHANGED else training.steps,
        label_hashes=[*training.label_hashes, *(earlier_hashes if kept != FRESH else [])],
    )
    return replace(
        best,
        card=structs.replace(best.card, training=training),
        members=[
            replace(own, card=structs.replace(own.card, training=training)) for own in best.members
        ],
        checkpoints=[checkpoint for own in candidates.values() for checkpoint in own.checkpoints],
    )
