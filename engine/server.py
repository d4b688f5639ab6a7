"""Serve jobs from standard input until it closes or the parent process ends."""

from __future__ import annotations

import faulthandler
import os
import shutil
import sys
import threading
import traceback
from typing import Any, TextIO

import psutil

from ..jobs.errors import Refusal
from ..jobs.protocol import decode_job, encode_event
from .dispatch import run
from .feedback import Feedback


class _Channel(Feedback):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._progress = -1.0
        self.partials: list[str] = []

    def send(self, event: str, value: Any) -> None:
        with self._lock:
            self._stream.write(encode_event(event, value))
            self._stream.flush()

    def progress(self, fraction: float) -> None:
        if round(fraction, 3) != self._progress:
            self._progress = round(fraction, 3)
            self.send("progress", self._progress)

    def info(self, text: str) -> None:
        self.send("info", text)

    def warning(self, text: str) -> None:
        self.send("warning", text)

    def partial(self, folder: str) -> None:
        self.partials.append(folder)
        self.send("partial", folder)


def _end_with(parent: psutil.Process, channel: _Channel) -> None:
    parent.wait()
    for folder in channel.partials:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def serve(parent_id: int) -> None:
    # Native libraries print to descriptor 1, so the events get a descriptor of their own.
    channel = _Channel(os.fdopen(os.dup(1), "w", encoding="ascii"))
    os.dup2(2, 1)
    faulthandler.enable()
    parent = psutil.Process(parent_id)
    threading.Thread(target=_end_with, args=(parent, channel), daemon=True).start()
    # Standard input is read only between jobs: on Windows, a thread blocked on it can hang imports.
    for line in sys.stdin.buffer:
        try:
            channel.send("result", run(decode_job(line), channel))
        except Refusal as refusal:
            channel.send("error", str(refusal))
        except Exception as error:
            channel.info(traceback.format_exc())
            channel.send("error", f"TerraSigma failed unexpectedly: {error!r}. See the log.")
        channel.partials.clear()
    os._exit(0)  # unloading torch would keep the process for seconds after QGIS has gone
