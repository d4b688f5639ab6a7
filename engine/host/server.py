"""Serve jobs from standard input until it closes or the parent process ends."""

from __future__ import annotations

import faulthandler
import os
import shutil
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import psutil

from ...jobs.errors import ImpossibleOutput, Refusal
from ...jobs.protocol import decode_job, decode_layer_names, encode_event
from ..support.feedback import Feedback
from ..support.names import set_layer_names
from .dispatch import run
from .streams import claim_standard_output


class _Channel(Feedback):
    """Sends a job's feedback to the plugin, as the events that `jobs/protocol.py` describes."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._progress = -1.0
        self.partial_folders: list[str] = []
        self.replacing_lock = threading.Lock()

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
        self.partial_folders.append(folder)
        self.send("partial", folder)

    @contextmanager
    def replacing(self, sources: Sequence[str]) -> Iterator[None]:
        self.send("release", list(sources))
        sys.stdin.buffer.readline()  # The plugin answers when QGIS has closed the sources.
        try:
            with self.replacing_lock:
                yield
        finally:
            self.send("reopen", None)


def _exit_with_parent(parent: psutil.Process, channel: _Channel) -> None:
    """Wait until the parent process ends. Then remove unfinished files and end this process."""
    parent.wait()
    channel.replacing_lock.acquire()  # If outputs are being moved into place, let that finish.
    for folder in channel.partial_folders:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def serve(parent_id: int) -> None:
    """Run one job for each line of standard input, and write its events to standard output."""
    channel = _Channel(claim_standard_output())
    faulthandler.enable()
    parent = psutil.Process(parent_id)
    threading.Thread(target=_exit_with_parent, args=(parent, channel), daemon=True).start()
    # Only this thread reads standard input. On Windows, another thread that waits for input can
    # make imports hang.
    for line in sys.stdin.buffer:
        try:
            job = decode_job(line)
            set_layer_names(decode_layer_names(line))
            channel.send("result", run(job, channel))
        except ImpossibleOutput as refusal:
            channel.send("impossible", refusal.args)
        except Refusal as refusal:
            channel.send("error", str(refusal))
        except Exception as error:
            channel.info(traceback.format_exc())
            channel.send("error", f"TerraSigma failed unexpectedly: {error!r}. See the log.")
        channel.partial_folders.clear()
    # A normal exit unloads torch, which keeps the process alive for seconds after QGIS has closed.
    os._exit(0)
