"""Run jobs in the engine's process.

After a job, the engine keeps running for a few minutes, so that the next job starts at once. Jobs
that run at the same time each get an engine of their own.
"""

from __future__ import annotations

import os
import shutil
import signal
import threading
from collections.abc import Mapping

from qgis.core import QgsProcessingFeedback

from ..jobs.errors import ImpossibleOutput, Refusal
from ..jobs.job import Job, Results
from ..jobs.protocol import decode_event, encode_job
from .loaded import ReleasedLayers
from .messages import with_labels
from .processes import Process
from .proxy import proxy_variables
from .text import ROOT, tr

_IDLE_SECONDS = 300
"""An engine is stopped when it has had no job for this long."""

_KILLED = -9
"""The exit code of a process that was ended by the signal SIGKILL."""

_lock = threading.Lock()
_idle: dict[_Engine, threading.Timer] = {}
"""The engines that wait for a job, each with the timer that will stop it."""
_busy: set[_Engine] = set()


class _Engine(Process):
    def __init__(self, python: str, proxy: dict[str, str]) -> None:
        self.python, self.proxy = python, proxy
        program = str(ROOT / "engine" / "__main__.py")
        try:
            super().__init__([python, "-I", program, str(os.getpid())], proxy)
        except OSError as error:
            message = tr(
                "The engine's Python, {}, cannot be started ({}); run Set up the engine again."
            )
            raise Refusal(message.format(python, error.strerror)) from error


def _take(python: str) -> _Engine:
    """Return an idle engine that runs on this Python, or start one, and mark it as busy."""
    proxy = proxy_variables()
    with _lock:
        fitting = (e for e in _idle if (e.python, e.proxy) == (python, proxy) and e.is_running)
        engine = next(fitting, None)
        if engine is not None:
            _idle.pop(engine).cancel()
        engine = engine or _Engine(python, proxy)
        _busy.add(engine)
    engine.errors.clear()
    return engine


def _retire(engine: _Engine) -> None:
    """Stop an idle engine. Do nothing if a job has taken it in the meantime."""
    with _lock:
        timer = _idle.pop(engine, None)
    if timer is not None:
        timer.cancel()
        engine.stop()


def _give_back(engine: _Engine) -> None:
    """Mark an engine as idle, and start the timer that will stop it."""
    with _lock:
        _busy.discard(engine)
        _idle[engine] = timer = threading.Timer(_IDLE_SECONDS, _retire, [engine])
        timer.daemon = True
        timer.start()


def stop_idle() -> None:
    for engine in list(_idle):
        _retire(engine)


def stop_all() -> None:
    stop_idle()
    for engine in list(_busy):
        engine.stop()


def _crash_error(engine: _Engine, feedback: QgsProcessingFeedback) -> Refusal:
    """Return the error that explains why an engine ended without answering."""
    exit_code = engine.stop(wait_seconds=2)
    printed = [line.strip() for line in engine.errors if line.strip()]
    if import_errors := [line for line in printed if line.startswith("ModuleNotFoundError")]:
        message = tr("{} is not set up as TerraSigma's engine ({}); run Set up the engine.")
        return Refusal(message.format(engine.python, import_errors[-1].partition(": ")[2]))
    feedback.pushConsoleInfo("".join(engine.errors))
    if exit_code == _KILLED:
        cause = tr("it was killed, most likely because memory ran out")
    else:
        signal_name = signal.strsignal(-exit_code) if exit_code < 0 else None
        cause = signal_name or tr("exit code {}").format(exit_code)
        # Add the first line that reports a fatal error, or else the last line that was printed.
        fatal = [line for line in printed if "fatal" in line.lower()] or printed[-1:]
        cause = "; ".join([cause, *fatal[:1]])
    message = tr("The engine stopped unexpectedly: {}. No unfinished file is left; try again.")
    return Refusal(message.format(cause))


def run(
    job: Job,
    python: str,
    feedback: QgsProcessingFeedback,
    layer_names: Mapping[str, str] | None = None,
) -> Results:
    """Run a job in an engine, pass its messages on to `feedback`, and return its results.

    If the user cancels, the engine is killed, its unfinished files are removed, and `Cancelled` is
    raised. `jobs/protocol.py` describes the events that the engine sends.
    """
    engine = _take(python)
    partial_folders = []
    answered = False
    released: ReleasedLayers | None = None

    def is_cancelled() -> bool:
        """Return whether to stop now. Cancel waits while the engine moves outputs into place."""
        return bool(feedback.isCanceled()) and released is None

    try:
        engine.send(encode_job(job, layer_names))
        for line in engine.lines(is_cancelled):
            try:
                event, value = decode_event(line)
            except ValueError:  # A crash cut the line short, or a Python site hook printed it.
                continue
            answered = event in ("result", "error", "impossible")
            if event == "result":
                return dict(value)
            if event == "error":
                raise Refusal(value)
            if event == "impossible":
                raise ImpossibleOutput(*value)
            if event == "release":
                released = ReleasedLayers(value, feedback)
                engine.send("\n")
            elif event == "reopen" and released is not None:
                released.reopen()
                released = None
            elif event == "progress":
                feedback.setProgress(100 * value)
            elif event == "partial":
                partial_folders.append(value)
            elif event == "warning":
                feedback.pushWarning(with_labels(value, type(job), (layer_names or {}).values()))
            else:
                feedback.pushInfo(value)
        raise _crash_error(engine, feedback)
    finally:
        if answered:
            _give_back(engine)
        else:
            engine.stop()
            _busy.discard(engine)
            for folder in partial_folders:
                shutil.rmtree(folder, ignore_errors=True)
        if released is not None:
            released.reopen()
