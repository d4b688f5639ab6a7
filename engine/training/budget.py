"""How a time limit is shared between reading, fitting, and the work that follows the fit."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np

_READING_SHARE = 0.4

# What follows the fit takes a few fixed seconds, and a share of the time that is left.
_CALIBRATION_SECONDS, _EXPORT_SECONDS, _REPORT_SECONDS = 1.0, 0.3, 2.5
_CLOSING_SHARE, _MOST_CLOSING_SECONDS = 0.16, 900
_STUDENT_SECONDS, _STUDENT_SHARE, _MOST_STUDENT_SECONDS = 1.5, 0.08, 60

# A short fit gets a short validation: one cell of held-out labels for this many steps.
_STEPS_PER_CELL, _FEWEST_CELLS, _MOST_CELLS = 5, 4, 128
_STEPS_PER_SHARED_CELL, _FEWEST_SHARED_CELLS, _MOST_SHARED_CELLS = 4, 2, 256
_STEPS_PER_IMPORTANCE_CELL, _MOST_IMPORTANCE_CELLS = 100, 12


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
    """How many cells of each member's held-out labels are used after the fit."""

    cells: int
    """This many cells are used for calibration and the scores."""
    shared_cells: int
    """This many of the `cells` are predicted by all members, for the correlation of the errors."""
    importance_cells: int
    """This many of the `cells` are predicted again without each band, for its importance."""

    @classmethod
    def after(cls, steps: float, members: int) -> ValidationEffort:
        """Return the effort that is in proportion to a fit of this many steps."""
        shared_by_all = min(steps / _STEPS_PER_SHARED_CELL, _MOST_SHARED_CELLS)
        return cls(
            int(np.clip(steps / _STEPS_PER_CELL, _FEWEST_CELLS, _MOST_CELLS)),
            max(_FEWEST_SHARED_CELLS, int(shared_by_all // members)),
            int(np.clip(steps / _STEPS_PER_IMPORTANCE_CELL, 1, _MOST_IMPORTANCE_CELLS)),
        )
