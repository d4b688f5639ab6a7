"""What the readers assume about a job's files, and how the user is told or can overrule it.

Files are opened in many places of a job, so this is set once for the whole job, and not passed on.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from ..support.feedback import Feedback


class Assumptions:
    """The user's NODATA for one job, and the log in which the readers say what they have assumed."""

    def __init__(self, nodata: Sequence[float] | None, feedback: Feedback) -> None:
        self.nodata = nodata
        """The values that the user calls missing. If there are any, fill values are not guessed."""
        self._feedback = feedback
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def say(self, text: str, as_warning: bool = False) -> None:
        """Add a line to the log, unless it has been said before in this job."""
        with self._lock:
            if text not in self._said:
                self._said.add(text)
                (self._feedback.warning if as_warning else self._feedback.info)(text)

    def say_fill(self, value: float, place: str) -> None:
        """Tell the user that a fill value in a file or a field is treated as missing."""
        self.say(
            f"The value {value:.7g} in {place} lies far outside the other values, so it is treated "
            "as missing. If it is real, set NODATA to a number that does not occur.",
            as_warning=True,
        )


_current: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def current_assumptions() -> Assumptions:
    """Return those of the running job. Call this in the job's own thread, when a file is opened."""
    return _current.get() or Assumptions(None, Feedback())


@contextmanager
def assuming(nodata: Sequence[float] | None, feedback: Feedback) -> Iterator[None]:
    """Apply NODATA to the files that are opened in this context, and log what else is assumed."""
    token = _current.set(Assumptions(nodata, feedback))
    try:
        yield
    finally:
        _current.reset(token)
