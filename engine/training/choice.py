"""Choose how far the members see, by the loss on held-out labels.

A network that sees far can be much better, as for soil that depends on the lie of the land. But its
map also changes around a spot that has changed, so that a felling raises the forest next to it. So
all members first get a short reach, and a long one is used only where it is clearly better. A map of
classes with many labels needs less caution, and takes whichever is better.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.special import stdtrit

from ...models.networks.architectures import Architecture
from ..families.family import Learning
from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.names import counted
from ..support.threads import cores
from .budget import ValidationEffort
from .checkpoints import Checkpoint
from .devices import member_threads
from .fitting import History, fit
from .learner import Learner, TrainingRun
from .progress import Progress
from .stopping import ONE_ROUND, PATIENCE, TURNED_THEN_UPRIGHT, StoppingRule
from .validation import Validator

_TRIED_SHARE = 0.6
"""This share of the members is also trained with a long reach. A mix is better than either kind."""

_LEAST_GAIN = 0.02
"""A long reach must lower the loss by this share, and beyond what chance explains."""

_CONFIDENCE = 0.99
_PROBABLE_SDS = 0.7
"""Without caution, a gain of this many standard errors is enough. Three in four such are real."""

_LEAST_BLOCK_LOSS = 0.05
"""This share of the usual loss is added to each block's, since a dry block has next to none."""

_ABOUT_EQUAL = 0.04
"""Two kinds whose losses differ by less than this share may still make different errors."""

_GREAT_GAIN = 0.15
"""If a long reach lowers the loss by this share, members without one would spoil the mix."""

_COMPARING_SHARE = 0.1
"""This share of the time is kept for comparing the two kinds of member."""

_MOST_COMPARED_SITES = 48


@dataclass(frozen=True)
class Further:
    """An architecture with a longer reach, and how it is tried."""

    architecture: Architecture
    is_cautious: bool = True
    """Whether it must be clearly better, and not just probably."""
    patience: int = PATIENCE
    needless_below: float = -math.inf
    """It is not tried if the held-out loss is below this without it."""


@dataclass(frozen=True)
class Fitted:
    """Members that were trained side by side."""

    learners: list[Learner[Any]]
    history: History
    checkpoint: Checkpoint


def _fit(
    learning: Learning[Any, Any],
    architectures: dict[int, Architecture],
    run: TrainingRun,
    progress: Progress,
    patience: int = PATIENCE,
) -> Fitted:
    """Train the members with these numbers and architectures."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed + min(architectures))
        untrained = [learning.new_member(own) for own in architectures.values()]
    for member, own in zip(untrained, architectures.values(), strict=True):
        if own.start:
            own.start(member)
    learners = [
        Learner(member, index, architecture, learning, run)
        for member, (index, architecture) in zip(untrained, architectures.items(), strict=True)
    ]
    starts = {index: (own.rate, own.start) for index, own in architectures.items()}
    checkpoint = Checkpoint(run, (learning, starts), untrained)
    rule = StoppingRule(learning.is_logarithmic, patience=patience)
    if not any(own.rate for own in architectures.values()):
        rule = replace(rule, phases=ONE_ROUND, patience=0)
    history = fit(learners, rule, checkpoint, progress)
    return Fitted(learners, history, checkpoint)


def _step_seconds(
    learning: Learning[Any, Any], architecture: Architecture, run: TrainingRun, members: int
) -> float:
    """Return about how long one step of this many members will take, from a short trial."""
    if run.device.kind == "cuda":  # A recorded step is too fast for its time to matter.
        return 0
    with torch.random.fork_rng(devices=[]):
        learner = Learner(learning.new_member(architecture), 0, architecture, learning, run)
    with member_threads(members):
        for _ in range(2):  # The first step is slower than the others.
            start = time.monotonic()
            learner.learn(1, TURNED_THEN_UPRIGHT[0], math.inf)
    return (time.monotonic() - start) * max(1, members / cores())


def gain_of(
    before: Floats, after: Floats, counts: Floats, is_logarithmic: bool, is_cautious: bool = True
) -> tuple[float, bool]:
    """Return the share by which a loss has fallen, and whether that is neither small nor chance.

    The arrays hold the two sums of the loss and the number of labels, for each block of ground.
    """
    if is_logarithmic:
        gain, by_block = (before - after).sum() / counts.sum(), (before - after) / counts
    else:
        gain = 1 - after.sum() / max(before.sum(), 1e-30)
        floor = counts * max(_LEAST_BLOCK_LOSS * before.sum() / counts.sum(), 1e-30)
        by_block = np.log((before + floor) / (after + floor))
    if len(counts) < 2:
        return float(gain), False
    if not is_cautious:
        falls = before - after
        sum_sd = np.sqrt(np.square(falls - falls.sum() * counts / counts.sum()).sum())
        return float(gain), bool(gain > _LEAST_GAIN and falls.sum() > _PROBABLE_SDS * sum_sd)
    # Each block counts the same in this t test, so that a few cannot decide it.
    chance = stdtrit(len(counts) - 1, _CONFIDENCE) * by_block.std(ddof=1) / np.sqrt(len(counts))
    return float(gain), bool(gain > _LEAST_GAIN and by_block.mean() > chance)


def _compare(
    near: Sequence[Learner[Any]], far: Sequence[Learner[Any]], is_cautious: bool
) -> tuple[float, bool]:
    """Return the `gain_of` some members with a long reach over those that hold out the same folds.

    If the two kinds are about equally good, the gain is that of their average.
    """
    sites = min(_MOST_COMPARED_SITES, ValidationEffort.after(far[0].steps, len(far)).sites)
    of_near, of_far = Validator(near[: len(far)], sites), Validator(far, sites)
    near_outputs, far_outputs = of_near.held_out.outputs, of_far.held_out.outputs
    before, counts = of_near.losses_by_block(near_outputs)

    def gain_with(outputs: Floats) -> tuple[float, bool]:
        after, _ = of_near.losses_by_block(outputs)
        return gain_of(before, after, counts, far[0].objective.is_logarithmic, is_cautious)

    gain, is_clear = gain_with(far_outputs)
    if is_clear or gain > _ABOUT_EQUAL:
        return gain, is_clear
    return gain_with((near_outputs + far_outputs) / 2)


def fit_members(
    learning: Learning[Any, Any],
    architectures: Sequence[Architecture],
    further: Further | None,
    run: TrainingRun,
    deadline: float,
    feedback: Feedback,
) -> tuple[list[Learner[Any]], list[Fitted]]:
    """Train one member for each of the `architectures`. Return them, and every fit that was made.

    If `further` is given, it is tried too, and replaces some or all of them if it is better.
    """
    numbered = dict(enumerate(architectures))
    progress = Progress(deadline, feedback, run.chips.label_count // run.chips.cell**2)
    if further is None:
        only = _fit(learning, numbered, run, progress)
        return only.learners, [only]

    started = time.monotonic()
    count = max(1, round(_TRIED_SHARE * len(numbered)))
    progress.later_step_seconds = _step_seconds(learning, further.architecture, run, count)
    near = _fit(learning, numbered, run, progress)
    now = time.monotonic()
    if min(near.history.held_out_loss) < further.needless_below:
        return near.learners, [near]
    if deadline - now < now - started:
        feedback.info("There is no time left to try a longer view of the surroundings.")
        near.history.ran_out_of_time = True
        return near.learners, [near]
    feedback.info(f"Now trying {counted(count, 'member')} with a longer view of the surroundings.")
    progress.deadline = deadline = now + (1 - _COMPARING_SHARE) * (deadline - now)
    progress.later_step_seconds = 0
    far = _fit(
        learning, dict.fromkeys(range(count), further.architecture), run, progress, further.patience
    )
    seconds = time.monotonic() - now

    fits = [far]
    gain, is_clear = _compare(near.learners, far.learners, further.is_cautious)
    great_gain = _GREAT_GAIN if further.is_cautious else _ABOUT_EQUAL
    if gain > great_gain and count < len(numbered) and deadline - time.monotonic() > seconds:
        feedback.info("That looks promising, so it is tried for the other members too.")
        others = dict.fromkeys(range(count, len(numbered)), further.architecture)
        fits.append(_fit(learning, others, run, progress, further.patience))
        gain, is_clear = _compare(
            near.learners, [*far.learners, *fits[1].learners], further.is_cautious
        )
    if not is_clear:
        reach = "the two nearest pixels in each direction" if architectures[0].reach else "itself"
        feedback.info(
            "The longer view is not clearly better on held-out labels, so it is not used. Each "
            f"pixel of the map depends only on {reach}."
        )
        return near.learners, [near, *fits]
    chosen = [learner for own in fits for learner in own.learners]
    if gain < great_gain:
        chosen = far.learners
    feedback.info(
        f"The longer view lowers the loss on held-out labels by {100 * gain:.0f} %, so it is used "
        f"in {counted(len(chosen), 'member')}."
    )
    return [*chosen, *near.learners[len(chosen) :]], [*fits, near]
