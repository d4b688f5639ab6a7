"""How a running job reports to whoever started it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext


class Feedback:
    """Says nothing. Each interface overrides what it can show."""

    def progress(self, fraction: float) -> None:
        """The share of the job that is done, from 0 to 1."""

    def info(self, text: str) -> None:
        """A line for the log."""

    def warning(self, text: str) -> None:
        """A line for the log that the user should not miss."""

    def partial(self, folder: str) -> None:
        """A folder of unfinished files, to remove if the job is killed."""

    def replacing(self, sources: Sequence[str]) -> AbstractContextManager[None]:
        """A context in which these files or layers may be replaced, so they must not be open."""
        return nullcontext()


class LoggingFeedback(Feedback):
    """Reports to the `terrasigma` logger."""

    def info(self, text: str) -> None:
        logging.getLogger("terrasigma").info(text)

    def warning(self, text: str) -> None:
        logging.getLogger("terrasigma").warning(text)


class Stage(Feedback):
    """The part of a job that takes its progress from `start` to `end`."""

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
    """Keeps the log, for a worker to send back."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def info(self, text: str) -> None:
        self.lines.append(text)

    warning = info
