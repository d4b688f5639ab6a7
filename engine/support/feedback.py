"""How a running job reports to whoever started it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext


class Feedback:
    """Receives a job's progress and messages.

    This base class ignores them. Each user interface overrides the methods for what it can show.
    """

    def progress(self, fraction: float) -> None:
        """Report the share of the job that is done, from 0 to 1."""

    def info(self, text: str) -> None:
        """Add a line to the log."""

    def warning(self, text: str) -> None:
        """Add a line to the log, marked so that the user does not miss it."""

    def partial(self, folder: str) -> None:
        """Report a folder of unfinished files, which should be removed if the job is killed."""

    def replacing(self, sources: Sequence[str]) -> AbstractContextManager[None]:
        """Return a context in which the job may replace these files or layers.

        A user interface that has them open must keep them closed until the context ends.
        """
        return nullcontext()


class LoggingFeedback(Feedback):
    """Reports to the `terrasigma` logger."""

    def info(self, text: str) -> None:
        logging.getLogger("terrasigma").info(text)

    def warning(self, text: str) -> None:
        logging.getLogger("terrasigma").warning(text)


class Stage(Feedback):
    """The feedback for one stage of a job, which passes everything on to the job's feedback.

    While the stage's progress goes from 0 to 1, that of the `whole` job goes from `start` to `end`.
    """

    def __init__(self, whole: Feedback, start: float, end: float) -> None:
        self._whole, self._start, self._end = whole, start, end

    def progress(self, fraction: float) -> None:
        self._whole.progress(self._start + (self._end - self._start) * fraction)

    def info(self, text: str) -> None:
        self._whole.info(text)

    def warning(self, text: str) -> None:
        self._whole.warning(text)

    def partial(self, folder: str) -> None:
        self._whole.partial(folder)

    def replacing(self, sources: Sequence[str]) -> AbstractContextManager[None]:
        return self._whole.replacing(sources)


class Recorder(Feedback):
    """Collects the lines of the log, so that a worker of a cluster can send them back."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def info(self, text: str) -> None:
        self.lines.append(text)

    warning = info
