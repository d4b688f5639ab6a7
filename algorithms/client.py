"""Run jobs in the engine's process. An engine stays warm for the next job, for a while."""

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
from .text import ROOT, tr

_IDLE_SECONDS = 300

_lock = threading.Lock()
_idle: dict[_Engine, threading.Timer] = {}
_busy: set[_Engine] = set()


class _Engine(Process):
    def __init__(self, python: str) -> None:
        self.python = python
        try:
            super().__init__([python, "-I", str(ROOT / "engine" / "__main__.py"), str(os.getpid())])
        except OSError as error:
            message = tr("The engine's Python, {}, cannot be started ({}); run setup again.")
            raise Refusal(message.format(python, error.strerror)) from error


def _take(python: str) -> _Engine:
    with _lock:
        engine = next((e for e in _idle if e.python == python and e.is_running), None)
        if engine is not None:
            _idle.pop(engine).cancel()
        engine = engine or _Engine(python)
        _busy.add(engine)
    engine.errors.clear()
    return engine


def _retire(engine: _Engine) -> None:
    with _lock:
        timer = _idle.pop(engine, None)
    if timer is not None:
        timer.cancel()
        engine.stop()


def _give_back(engine: _Engine) -> None:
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


def _crash(engine: _Engine, feedback: QgsProcessingFeedback) -> Refusal:
    code, printed = engine.stop(2), [line.strip() for line in engine.errors if line.strip()]
    if missing := [line for line in printed if line.startswith("ModuleNotFoundError")]:
        message = tr("{} is not set up as TerraSigma's engine ({}); run Set up the engine.")
        return Refusal(message.format(engine.python, missing[-1].partition(": ")[2]))
    feedback.pushConsoleInfo("".join(engine.errors))
    if code == -9:
        cause = tr("it was killed, most likely because memory ran out")
    else:
        cause = (code < 0 and signal.strsignal(-code)) or tr("exit code {}").format(code)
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
    """Raises `Cancelled` after a cancel, which kills the engine and clears its partial files."""
    engine, partials, answered = _take(python), [], False
    released: ReleasedLayers | None = None

    def is_cancelled() -> bool:
        """Cancel waits while the engine is moving its outputs into place."""
        return bool(feedback.isCanceled()) and released is None

    try:
        engine.send(encode_job(job, layer_names))
        for line in engine.lines(is_cancelled):
            try:
                event, value = decode_event(line)
            except ValueError:  # cut short by a crash, or printed by a site hook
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
                partials.append(value)
            elif event == "warning":
                feedback.pushWarning(with_labels(value, type(job), (layer_names or {}).values()))
            else:
                feedback.pushInfo(value)
        raise _crash(engine, feedback)
    finally:
        if answered:
            _give_back(engine)
        else:
            engine.stop()
            _busy.discard(engine)
            for folder in partials:
                shutil.rmtree(folder, ignore_errors=True)
        if released is not None:
            released.reopen()
