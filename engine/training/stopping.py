"""When the learning rate is cut, and when training ends.

Both follow the held-out loss. The first time that it stalls, the rate is cut. The second time,
training ends.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

LEAST_GAIN = 0.003
"""The loss must fall by this share to count as better. A log-likelihood must fall by this much."""

PATIENCE = 150
"""The loss has stalled when it has not become better for this many steps."""

RATE_FACTORS = (1, 0.3)
"""The factor on the learning rate before the first stall, and after it."""

MOST_STEPS = 1_000_000


@dataclass
class StoppingRule:
    """Follows the held-out loss, and counts how often it has stalled."""

    is_logarithmic: bool = False
    """Whether the loss is a log-likelihood, whose gains are differences and not ratios."""
    waiting_since: int = 0
    """The step from which patience is counted. A later start gives a least number of steps."""
    loss_to_beat: float = math.inf
    stalls: int = 0
    step: int = 0

    def note(self, step: int, loss: float) -> None:
        """Record the held-out loss after this many steps."""
        self.step = step
        needed = LEAST_GAIN if self.is_logarithmic else LEAST_GAIN * abs(loss)
        if loss < self.loss_to_beat - needed:
            self.loss_to_beat = loss
            self.waiting_since = max(step, self.waiting_since)
        elif step - self.waiting_since >= PATIENCE:
            self.stalls += 1
            self.waiting_since = step

    @property
    def rate_factor(self) -> float:
        return RATE_FACTORS[self.stalls]

    @property
    def reason_to_stop(self) -> str | None:
        """Why training should end now, in words for the log, or None if it should go on."""
        if self.stalls == len(RATE_FACTORS):
            return "the error on held-out labels stopped falling"
        return "that is the most steps allowed" if self.step >= MOST_STEPS else None

    @property
    def fewest_steps_left(self) -> int:
        """How many more steps training takes if the loss never becomes better again."""
        return (len(RATE_FACTORS) - self.stalls) * PATIENCE - (self.step - self.waiting_since)
