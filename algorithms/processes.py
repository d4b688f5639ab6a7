"""Child processes that inherit nothing of QGIS's Python, and can be cancelled while silent."""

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

# These would send the engine to QGIS's own Python packages, drivers and CRS database.
_QGIS_ONLY = (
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
    kept = {k: v for k, v in os.environ.items() if not k.upper().startswith(_QGIS_ONLY)}
    for name in _LIBRARY_PATHS:  # QGIS's libraries go, and others, such as CUDA's, stay
        folders = kept.pop(name, "").split(os.pathsep)
        if others := [f for f in folders if f and not f.startswith(sys.prefix + os.sep)]:
            kept[name] = os.pathsep.join(others)
    return kept


def _pump(stream: IO[bytes] | None, put: Callable[[str], None]) -> threading.Thread:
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
        self._pumps = [
            _pump(self._popen.stdout, self._lines.put),
            _pump(self._popen.stderr, self.errors.append),
        ]

    @property
    def is_running(self) -> bool:
        return self._popen.poll() is None

    def send(self, line: str) -> None:
        """A process that has died shows that in `lines`, not here."""
        if self._popen.stdin is not None:
            with suppress(OSError):
                self._popen.stdin.write(line.encode())
                self._popen.stdin.flush()

    def lines(self, is_cancelled: Callable[[], bool]) -> Iterator[str]:
        """Standard output, until the process closes it."""
        while not is_cancelled():
            with suppress(queue.Empty):
                if not (line := self._lines.get(timeout=0.05)):
                    return
                yield line
        raise Cancelled

    def stop(self, patience: float = 0) -> int:
        """Wait that many seconds, kill the process if it still runs, and return its exit code."""
        if self._popen.stdin is not None:
            with suppress(OSError):
                self._popen.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(patience)
        self._popen.kill()
        code = self._popen.wait()
        for pump in self._pumps:
            pump.join(0.5)
        return code
