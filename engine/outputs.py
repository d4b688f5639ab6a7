"""Outputs that appear whole or not at all.

Each is written in a hidden folder beside its destination, and moved into place when the whole job
has succeeded. The folder's name says which process owns it, so a later job can tell the leftovers
of a killed one from the work of a running one.
"""

from __future__ import annotations

import os
import shutil
import socket
import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Self

import psutil

from ..jobs.errors import Refusal
from .feedback import Feedback

SIDECARS = (".aux.xml", ".ovr", ".msk", ".ovr.aux.xml", ".msk.ovr")
_PREFIX = f".terrasigma-partial-{zlib.crc32(socket.gethostname().encode()):08x}-"


def _identity(path: str | Path) -> object:
    """Equal for all spellings of one file, through links and letter case.

    Files that do not exist yet compare without case, as they would on Windows and macOS.
    """
    path = os.path.realpath(path)
    try:
        status = os.stat(path)
        if status.st_ino:  # some network drives have no file numbers
            return status.st_dev, status.st_ino
    except OSError:
        pass
    return path.casefold()


def _clear_leftovers(folder: Path) -> None:
    for leftover in folder.glob(f"{_PREFIX}*"):
        owner = leftover.name.removeprefix(_PREFIX).partition("-")[0]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(leftover, ignore_errors=True)


class Outputs:
    """The outputs of one job, as a context. None may be one of the files that it `reads`."""

    def __init__(self, reads: Iterable[str], feedback: Feedback) -> None:
        self._reads = {_identity(path) for path in reads if path}
        self._feedback = feedback
        self._taken: set[object] = set()
        self._staged: dict[Path, Path] = {}
        self._folders: list[Path] = []

    def stage(self, destination: str | Path) -> Path:
        """Where to write the file that will become `destination`."""
        identity = _identity(destination)
        if identity in self._reads:
            raise Refusal(f"{destination} is an input of this job; give the output another name.")
        if identity in self._taken:
            raise Refusal(f"{destination} is named for two outputs; give each its own name.")
        target = Path(os.path.realpath(destination))
        if os.path.exists(target) and not os.path.isfile(target):
            raise Refusal(f"{destination} is not an ordinary file; give the output another name.")
        self._taken.add(identity)
        self._staged[target] = self.scratch(target) / target.name
        return self._staged[target]

    def scratch(self, beside: str | Path) -> Path:
        """A folder on the disk of `beside`, which is removed when the job ends."""
        parent = next(p for p in Path(os.path.realpath(beside)).parents if os.path.exists(p))
        try:
            if not any(folder.parent == parent for folder in self._folders):
                _clear_leftovers(parent)
            folder = tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-", dir=parent)
        except OSError as error:
            raise Refusal(
                f"{beside} cannot be written ({error.strerror}); choose another folder."
            ) from error
        self._folders.append(Path(folder))
        self._feedback.partial(folder)
        return Path(folder)

    def _commit(self) -> None:
        for target, staged in self._staged.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(staged, target)
            for suffix in SIDECARS:  # QGIS would go on showing the old file's overviews
                new, old = Path(f"{staged}{suffix}"), Path(f"{target}{suffix}")
                if new.exists():
                    os.replace(new, old)
                else:
                    old.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                self._commit()
        except OSError as failure:
            error = failure
        finally:
            for folder in self._folders:
                shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError):
            names = ", ".join(map(str, self._staged))
            raise Refusal(
                f"{names} could not be written ({error.strerror or error.__cause__ or error}); "
                "check that the disk has room and that no other program has the file open."
            ) from error
