"""Tell the user how a training is going, and about how long it will still take."""

from __future__ import annotations

import time

from ..support.feedback import Feedback
from ..support.names import counted
from .stopping import StoppingRule

_LOG_SECONDS = 10

_FEW_STEPS, _MORE_STEPS, _MANY_LABELS = 400, 900, 150_000
"""On real data, a fit takes the first number of steps, and the second more with that many labels."""

_CLOSING_STEPS = 60
"""Validation and calibration after the last fit take about as long as this many steps."""


def _in_words(seconds: float) -> str:
    if seconds < 50:
        return "Less than a minute is left"
    minutes = round(seconds / 60)
    if minutes > 100:
        return f"About {counted(round(minutes / 60), 'hour')} are left"
    return f"About {counted(minutes, 'minute')} {'is' if minutes == 1 else 'are'} left"


class Progress:
    """Follows the fits of one training. The progress bar shows the share of its expected time."""

    def __init__(self, deadline: float, feedback: Feedback, labels: int = 0) -> None:
        self.deadline = deadline
        """The time of `time.monotonic` at which the fit must end."""
        self.feedback = feedback
        self.later_step_seconds = 0.0
        """How long a step takes in a fit that is going to follow this one."""
        self._usual_steps = _FEW_STEPS + _MORE_STEPS * min(1, labels / _MANY_LABELS)
        """How long a fit is expected to be: by its labels, or else as long as the one before."""
        self._step = 0
        self._start = self._fit_start = self._last_logged = time.monotonic()
        self._first_step = 0
        self._share_done = 0.0

    def begin(self, step: int) -> None:
        """Note that a fit begins, or goes on from this step."""
        self._fit_start, self._first_step = time.monotonic(), step
        self._usual_steps = self._step or self._usual_steps

    def report(self, rule: StoppingRule, held_out_loss: float) -> None:
        now = time.monotonic()
        step_seconds = (now - self._fit_start) / max(1, rule.step - self._first_step)
        self._step, steps_left = rule.step, rule.expected_steps_left
        if not rule.reason_to_stop:
            steps_left = max(steps_left, self._usual_steps - rule.step)
        seconds_left = step_seconds * (steps_left + _CLOSING_STEPS)
        seconds_left += self.later_step_seconds * (rule.step + steps_left)
        seconds_left = min(seconds_left, max(0, self.deadline - now))
        elapsed = now - self._start
        self._share_done = max(self._share_done, elapsed / max(elapsed + seconds_left, 1e-9))
        self.feedback.progress(self._share_done)
        if now - self._last_logged > _LOG_SECONDS:
            self._last_logged = now
            self.feedback.info(
                f"Step {rule.step}: the loss on held-out labels is {held_out_loss:.4f} "
                f"(lower is better). {_in_words(seconds_left)}."
            )
