"""Train all members side by side, for as long as their pooled held-out loss falls.

Training goes in rounds. In a round, each member takes some steps and is then validated.
The members stop together, because one fold alone is too noisy a guide where labels are few.
"""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...jobs.errors import Refusal
from .checkpoints import Checkpoint
from .devices import member_threads
from .learner import Learner
from .progress import Progress
from .stopping import Phase, StoppingRule

_FIRST_PHASE_SHARE = 0.6
"""Under a time limit, the first phase may take this share of it."""


@dataclass
class History:
    """The losses after each round, averaged over the members."""

    steps: list[int] = field(default_factory=list)
    training_loss: list[float] = field(default_factory=list)
    held_out_loss: list[float] = field(default_factory=list)
    ran_out_of_time: bool = False

    @property
    def best_step(self) -> int:
        return self.steps[int(np.argmin(self.held_out_loss))]


class _Round(NamedTuple):
    """What one member reports after a round."""

    training_loss: float
    held_out_sum: float
    held_out_count: float
    validation_seconds: float


def _round_length(steps: int) -> int:
    """Return the number of steps until the next validation. Early on, the loss changes fastest."""
    if steps < 200:
        return 25
    return 50 if steps < 2000 else 150


def _take_round(learner: Learner[Any], phase: Phase, deadline: float) -> _Round:
    """Let one member take a round's steps, and validate it."""
    training_loss = learner.learn(_round_length(learner.steps), phase, deadline)
    start = time.monotonic()
    sums, counts = learner.validate()
    return _Round(training_loss, float(sums.sum()), float(counts.sum()), time.monotonic() - start)


class _Fit:
    """The state of a fit, which a checkpoint can hold."""

    def __init__(self, learners: Sequence[Learner[Any]], rule: StoppingRule) -> None:
        self.learners = learners
        self.rule = rule
        self.history = History()
        self.best_weights: list[dict[str, Any]] = []

    def state(self) -> dict[str, Any]:
        return {
            "history": vars(self.history),
            "rule": {key: value for key, value in vars(self.rule).items() if key != "phases"},
            "best_weights": self.best_weights,
            "learners": [learner.state() for learner in self.learners],
        }

    def resume(self, state: dict[str, Any]) -> bool:
        """Go on from a saved state. If it does not fit, change nothing and return False."""
        fresh = copy.deepcopy(self.state())
        try:
            self._restore(state)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            self._restore(fresh)
            return False
        return True

    def _restore(self, state: dict[str, Any]) -> None:
        self.history = History(**state["history"])
        self.rule = replace(self.rule, **state["rule"])
        self.best_weights = state["best_weights"]
        for learner, saved in zip(self.learners, state["learners"], strict=True):
            learner.restore(saved)

    def note(self, training_loss: float, held_out_loss: float) -> None:
        """Record a round's losses, and keep the weights if they are the best so far."""
        step = min(learner.steps for learner in self.learners)
        if held_out_loss < min(self.history.held_out_loss, default=math.inf):
            self.best_weights = [
                copy.deepcopy(learner.average.state_dict()) for learner in self.learners
            ]
        self.history.steps.append(step)
        self.history.training_loss.append(training_loss)
        self.history.held_out_loss.append(held_out_loss)
        self.rule.note(step, held_out_loss)


def fit(
    learners: Sequence[Learner[Any]],
    rule: StoppingRule,
    checkpoint: Checkpoint,
    progress: Progress,
) -> History:
    """Train the members, and leave each learner's `average` with its best weights, pruned."""
    feedback, deadline = progress.feedback, progress.deadline
    state = _Fit(learners, rule)
    if (saved := checkpoint.load()) and state.resume(saved):
        feedback.info(f"Going on from step {state.rule.step} of an interrupted training.")
    progress.begin(state.rule.step)
    are_recording = learners[0].run.device.kind == "cuda"
    last_step_by = deadline
    first_phase_by = time.monotonic() + _FIRST_PHASE_SHARE * (deadline - time.monotonic())
    with member_threads(len(learners)) as for_each:
        while not (reason := state.rule.reason_to_stop):
            if state.best_weights and time.monotonic() >= last_step_by:
                reason = "the time limit was reached"
                state.history.ran_out_of_time = True
                break
            if state.best_weights and not state.rule.stalls and time.monotonic() > first_phase_by:
                state.rule.end_phase()
                state.history.ran_out_of_time = True
            take_round = partial(_take_round, phase=state.rule.phase, deadline=last_step_by)
            if are_recording:  # While a step is recorded, nothing else may use the GPU.
                rounds = list(map(take_round, learners))
                are_recording = False
                if any(learner.is_slowed_down for learner in learners):
                    feedback.warning("This GPU cannot replay the training step, so it is slower.")
            else:
                rounds = for_each(take_round, learners)
            # The validation after the last step must also end before the deadline.
            last_step_by = deadline - max(result.validation_seconds for result in rounds)
            label_count = sum(result.held_out_count for result in rounds)
            loss = sum(result.held_out_sum for result in rounds) / label_count
            if not math.isfinite(loss):
                if not state.best_weights:
                    raise Refusal(
                        "Training failed, because the loss is not a finite number. Check whether "
                        "the labels hold a nodata value that is not declared as one."
                    )
                reason = "the loss was no longer a finite number"
                break
            state.note(float(np.mean([result.training_loss for result in rounds])), loss)
            checkpoint.save(state.state)
            progress.report(state.rule, loss)
        if state.rule.reason_to_stop:  # A later fit of the same job may still be interrupted.
            checkpoint.save(state.state, at_once=True)
        feedback.info(
            f"Training stopped at step {state.rule.step}, because {reason}. The members are kept "
            f"as they were at step {state.history.best_step}, which was their best."
        )
        for learner, weights in zip(learners, state.best_weights, strict=True):
            learner.average.load_state_dict(weights)
        for_each(Learner.prune, learners)
    return state.history
