"""Train all members in step, for as long as their pooled held-out loss improves.

One fold alone is too noisy a guide where labels are few. The rate is cut when the loss stalls,
and training ends when it stalls again.
"""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...jobs.errors import Refusal
from ..feedback import Feedback
from .checkpoints import Checkpoint
from .devices import side_by_side
from .learner import Learner

_GAIN = 0.003
"""The least that counts as better, as a share of the loss."""
_PACES = (1, 0.3)
_PATIENCE = 150
"""In steps."""
_LOG_SECONDS = 10


@dataclass
class History:
    steps: list[int] = field(default_factory=list)
    training: list[float] = field(default_factory=list)
    validation: list[list[float]] = field(default_factory=list)
    """Per round, each member's loss."""
    pooled: list[float] = field(default_factory=list)
    stalls: int = 0
    mark: float = math.inf
    marked_at: int = 0
    """The last loss that counted as better, and the step from which patience runs."""

    @property
    def best(self) -> int:
        return int(np.argmin(self.pooled))

    def note(self, steps: int, loss: float, is_log: bool) -> None:
        self.steps.append(steps)
        self.pooled.append(loss)
        if loss < self.mark - _GAIN * (1 if is_log else abs(loss)):
            self.mark, self.marked_at = loss, max(steps, self.marked_at)
        elif steps - self.marked_at >= _PATIENCE:
            self.stalls, self.marked_at = self.stalls + 1, steps


def fit(
    learners: Sequence[Learner],
    seed: int,
    is_log: bool,
    deadline: float,
    checkpoint: Checkpoint,
    feedback: Feedback,
    least_steps: int = 0,
) -> History:
    """Leave each learner's `average` at its best round's weights, pruned. `is_log`: a likelihood."""
    history, best = History(marked_at=least_steps), []
    if saved := checkpoint.load():
        history, best = History(**saved["history"]), saved["best"]
        for learner, own in zip(learners, saved["learners"], strict=True):
            learner.restore(own)
        feedback.info(f"Going on from step {history.steps[-1]} of an interrupted training.")
    start = logged = time.monotonic()
    reserve = shown = 0.0

    def advance(learner: Learner) -> tuple[float, float, float]:
        steps = 25 if learner.steps < 200 else 50 if learner.steps < 2000 else 150
        training = learner.learn(steps, _PACES[history.stalls], seed, deadline - reserve)
        began = time.monotonic()
        total, count = learner.validate()
        seconds.append(time.monotonic() - began)
        return training, float(total.sum()), float(count.sum())

    def state() -> dict[str, Any]:
        return {"history": vars(history), "best": best, "learners": [x.state() for x in learners]}

    with side_by_side(len(learners)) as each:
        while history.stalls < len(_PACES) and (not best or time.monotonic() < deadline - reserve):
            seconds: list[float] = []
            training, totals, counts = np.array(each(advance, learners)).T
            reserve, loss = max(seconds), float(totals.sum() / counts.sum())
            if not math.isfinite(loss):
                if best:
                    break
                raise Refusal("Training diverged; check the labels for an undeclared nodata value.")
            history.note(min(learner.steps for learner in learners), loss, is_log)
            history.training.append(float(training.mean()))
            history.validation.append((totals / np.maximum(counts, 1)).tolist())
            if history.best == len(history.steps) - 1:
                best = [copy.deepcopy(learner.average.state_dict()) for learner in learners]
            checkpoint.save(state)
            now, steps = time.monotonic(), history.steps[-1]
            left = (len(_PACES) - history.stalls) * _PATIENCE - (steps - history.marked_at)
            shown = max(
                shown,
                (now - start) / max(deadline - start, 1e-9),
                (steps / (steps + 2 * left + 1)) ** 2,
            )
            feedback.progress(min(1, shown))
            if now - logged > _LOG_SECONDS:
                logged = now
                feedback.info(f"Step {steps}: held-out loss {loss:.4f}.")
    reason = "validation stopped improving" if history.stalls == len(_PACES) else "time ran out"
    feedback.info(
        f"Stopped at step {history.steps[-1]}, as {reason}; "
        f"step {history.steps[history.best]} was best, and is kept."
    )
    for learner, weights in zip(learners, best, strict=True):
        learner.average.load_state_dict(weights)
    with side_by_side(len(learners)) as each:
        each(Learner.prune, learners)
    return history
