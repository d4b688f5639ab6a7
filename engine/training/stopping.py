"""When training goes on to its second phase, and when it ends.

Both follow the held-out loss. Each time that it stalls, a phase is over.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

PATIENCE = 150
"""The loss has stalled when it has not become better for this many steps."""


class Phase(NamedTuple):
    """How the members learn until the next stall."""

    rate_factor: float
    """The factor on the learning rate."""
    is_turned: bool
    """Whether the crops are turned and flipped at random."""
    least_gain: float
    """The loss must fall by this share to count as better, and a log-likelihood by this much."""


TURNED_THEN_UPRIGHT = Phase(1, True, 0.008), Phase(1, False, 0.003)
"""Turned crops make the most of few labels. But shadows, and labels that lie a little off, have a
direction, which only upright crops can teach. Where there is none, the second phase gains nothing,
and the weights of the first are kept."""

ONE_ROUND = (Phase(0, False, math.inf),)
"""No loss counts as better in this phase, so without patience it ends at once."""

MOST_STEPS = 1_000_000

_USUAL_GAINING_STEPS = 100
"""A loss that has just fallen usually goes on falling for about this many steps."""


@dataclass
class StoppingRule:
    """Follows the held-out loss, and counts how often it has stalled."""

    is_logarithmic: bool = False
    """Whether the loss is a log-likelihood, whose gains are differences and not ratios."""
    phases: tuple[Phase, ...] = TURNED_THEN_UPRIGHT
    waiting_since: int = 0
    """The step from which patience is counted. A later start gives a least number of steps."""
    patience: int = PATIENCE
    loss_to_beat: float = math.inf
    stalls: int = 0
    step: int = 0

    def note(self, step: int, loss: float) -> None:
        """Record the held-out loss after this many steps."""
        self.step = step
        needed = self.phase.least_gain * (1 if self.is_logarithmic else abs(loss))
        if loss < self.loss_to_beat - needed:
            self.loss_to_beat = loss
            self.waiting_since = max(step, self.waiting_since)
        elif step - self.waiting_since >= self.patience:
            self.end_phase()

    def end_phase(self) -> None:
        self.stalls += 1
        self.waiting_since = self.step

    @property
    def phase(self) -> Phase:
        return self.phases[self.stalls]

    @property
    def reason_to_stop(self) -> str | None:
        """Why training should end now, in words for the log, or None if it should go on."""
        if self.stalls == len(self.phases):
            return "the error on held-out labels stopped falling"
        return "that is the most steps allowed" if self.step >= MOST_STEPS else None

    @property
    def expected_steps_left(self) -> float:
        """About how many more steps training will take.

        That is the fewest that are possible, and more the more recently the loss has become better.
        """
        waited = self.step - self.waiting_since
        phases_left = len(self.phases) - self.stalls
        freshness = min(1, 1 - waited / self.patience) if phases_left else 0
        gains_to_come = _USUAL_GAINING_STEPS * (max(0, phases_left - 1) + freshness)
        return max(0, phases_left * self.patience - waited) + gains_to_come
