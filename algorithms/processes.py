"""Child processes that do not inherit QGIS's Python settings.

A process can be cancelled at any time, even while it prints nothing.
"""

from __future__ import annotations

import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, Callable

# Environment variables that begin like this would point the engine to QGIS's own Python packages,
# drivers and CRS database.
_QGIS_PREFIXES = (
    "PYTHON",
    "PROJ_",
    "GDAL_DATA",
    "GDAL_DRIVER_PATH",
    "GEOTIFF_CSV",
    "HDF5_PLUGIN",
    "__PYVENV",
)
_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class Cancelled(Exception):
    """The user pressed Cancel."""


def clean_environment() -> dict[str, str]:
    """Return the environment variables, without those that point to QGIS's own software."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(_QGIS_PREFIXES)
    }
    # QGIS's library folders are removed. Others, such as CUDA's, are kept.
    qgis_folder = sys.prefix + os.sep
    for name in _LIBRARY_PATHS:
        folders = variables.pop(name, "").split(os.pathsep)
        if kept := [folder for folder in folders if folder and not folder.startswith(qgis_folder)]:
            variables[name] = os.pathsep.join(kept)
    return variables


def _start_reader(stream: IO[bytes] | None, put: Callable[[str], None]) -> threading.Thread:
    """Start a thread that passes each line of a stream to `put`, and an empty string at the end."""

    def run() -> None:
        if stream is not None:
            with stream:
                for line in stream:
                    put(line.decode(errors="replace"))
        put("")

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


class Process:
    """A child process whose output is read in the background. It starts when it is made."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> None:
        self._popen = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**clean_environment(), **(variables or {})},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.errors: deque[str] = deque(maxlen=200)
        """The last lines of standard error."""
        self._readers = [
            _start_reader(self._popen.stdout, self._lines.put),
            _start_reader(self._popen.stderr, self.errors.append),
        ]

    @property
    def is_running(self) -> bool:
        return self._popen.poll() is None

    def send(self, line: str) -> None:
        """Write a line to standard input. If the process has died, no error is raised here.

        The caller finds out when `lines` ends.
        """
        if self._popen.stdin is not None:
            with suppress(OSError):
                self._popen.stdin.write(line.encode())
                self._popen.stdin.flush()

    def lines(self, is_cancelled: Callable[[], bool]) -> Iterator[str]:
        """Yield the lines of standard output until the process closes it, or raise `Cancelled`."""
        while not is_cancelled():
            with suppress(queue.Empty):
                if not (line := self._lines.get(timeout=0.05)):
                    return
                yield line
        raise Cancelled

    def stop(self, wait_seconds: float = 0) -> int:
        """Close standard input and wait. Then kill the process, and return its exit code."""
        if self._popen.stdin is not None:
            with suppress(OSError):
                self._popen.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(wait_seconds)
        self._popen.kill()
        code = self._popen.wait()
        for reader in self._readers:
            reader.join(0.5)
        return code
