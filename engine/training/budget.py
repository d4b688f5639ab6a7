"""How a time limit is shared between reading, fitting, and the work that follows the fit."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np

_READING_SHARE = 0.4

# What follows the fit takes a few fixed seconds, and a share of the time that is left.
_CALIBRATION_SECONDS, _EXPORT_SECONDS, _REPORT_SECONDS = 1.5, 0.3, 4.0
_CLOSING_SHARE, _MOST_CLOSING_SECONDS = 0.16, 900
_STUDENT_SECONDS, _STUDENT_SHARE, _MOST_STUDENT_SECONDS = 1.5, 0.08, 60

# A short fit gets a short validation: one site of held-out labels for this many steps.
_STEPS_PER_SITE, _FEWEST_SITES, _MOST_SITES = 5, 4, 128
_STEPS_PER_SHARED_SITE, _FEWEST_SHARED_SITES, _MOST_SHARED_SITES = 4, 2, 256
_STEPS_PER_IMPORTANCE_SITE, _MOST_IMPORTANCE_SITES = 100, 12


@dataclass(frozen=True)
class TimeBudget:
    """The time that a job may take.

    Its deadlines are times of `time.monotonic`. Without a limit they are infinite.
    """

    start: float
    seconds: float

    @classmethod
    def starting_now(cls, minutes: float | None) -> TimeBudget:
        return cls(time.monotonic(), 60 * (minutes or math.inf))

    @property
    def reading_deadline(self) -> float:
        return self.start + _READING_SHARE * self.seconds

    def fitting_deadline(self, members: int, has_report: bool) -> float:
        """Return when an ensemble's fit must end, to leave time for calibrating and saving it."""
        fixed = _CALIBRATION_SECONDS + _EXPORT_SECONDS * members
        if has_report:
            fixed += _REPORT_SECONDS
        return self._deadline(fixed, _CLOSING_SHARE, _MOST_CLOSING_SECONDS)

    def distilling_deadline(self) -> float:
        """Return when a student's fit must end, to leave time for measuring and saving it."""
        return self._deadline(_STUDENT_SECONDS, _STUDENT_SHARE, _MOST_STUDENT_SECONDS)

    def _deadline(self, fixed: float, share: float, most: float) -> float:
        end = self.start + self.seconds
        return end - fixed - min(share * (end - time.monotonic()), most)


@dataclass(frozen=True)
class ValidationEffort:
    """How many sites of each member's held-out labels are used after the fit."""

    sites: int
    """This many sites are used for calibration and the scores."""
    shared_sites: int
    """This many of the `sites` are predicted by all members, for the correlation of the errors."""
    importance_sites: int
    """This many of the `sites` are predicted again without each band, for its importance."""

    @classmethod
    def after(cls, steps: float, members: int) -> ValidationEffort:
        """Return the effort that is in proportion to a fit of this many steps."""
        shared_by_all = min(steps / _STEPS_PER_SHARED_SITE, _MOST_SHARED_SITES)
        return cls(
            int(np.clip(steps / _STEPS_PER_SITE, _FEWEST_SITES, _MOST_SITES)),
            max(_FEWEST_SHARED_SITES, int(shared_by_all // members)),
            int(np.clip(steps / _STEPS_PER_IMPORTANCE_SITE, 1, _MOST_IMPORTANCE_SITES)),
        )
