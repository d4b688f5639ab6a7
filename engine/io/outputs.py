"""Outputs that appear whole or not at all.

Each output is written in a hidden folder beside its destination, and moved into place when the
whole job has succeeded. The folder's name says which process owns it, so a later job can tell the
leftovers of a killed job from the work of a running job.
"""

from __future__ import annotations

import os
import secrets
import shutil
import socket
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Self

import psutil

from ...jobs.errors import Refusal
from ...jobs.kinds import destination_layer, join_layer, split_layer
from ..support.feedback import Feedback
from .geopackages import StagedLayer
from .replacing import check_replaceable, replaced_together

_PREFIX = f".terrasigma-partial-{zlib.crc32(socket.gethostname().encode()):08x}-"
"""How the name of a hidden folder begins. The checksum identifies this computer."""


def _file_identity(path: str | Path) -> object:
    """Return a key that is equal for all paths to one file, whatever their links or letter case.

    Files that do not exist yet compare without case, as they would on Windows and macOS.
    """
    path = os.path.realpath(path)
    try:
        status = os.stat(path)
        if status.st_ino:  # Some network drives have no inode numbers.
            return status.st_dev, status.st_ino
    except OSError:
        pass
    return path.casefold()


def _clear_leftovers(folder: Path) -> None:
    """Remove the hidden folders that this computer's dead processes have left in `folder`."""
    for leftover in folder.glob(f"{_PREFIX}*"):
        owner = leftover.name.removeprefix(_PREFIX).partition("-")[0]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def _refuse_if_not_replaceable(destination: str | Path) -> Iterator[None]:
    """Turn an OSError into a Refusal which says that the file cannot be replaced."""
    try:
        yield
    except OSError as error:
        raise Refusal(
            f"{error.filename or destination} cannot be replaced ({error.strerror}); close the "
            "programs that have it open, or give the output another name."
        ) from error


class Outputs:
    """A context manager that moves a job's outputs into place if it ends without an error.

    `reads` lists the files and layers that the job reads. No output may replace one of them.
    """

    def __init__(self, reads: Iterable[str], feedback: Feedback) -> None:
        sources = [split_layer(source) for source in reads if source]
        self._read_files = {_file_identity(path) for path, _ in sources}
        self._read_layers = {
            (_file_identity(path), layer.lower()) for path, layer in sources if layer
        }
        self._feedback = feedback
        self._claimed_files: set[object] = set()
        self._staged: dict[Path, Path] = {}
        """The temporary path of each output file, by its destination."""
        self._links: list[Path] = []
        """The destinations that are symbolic links. Sidecars may lie beside those too."""
        self._layers: list[StagedLayer] = []
        self._folders: list[Path] = []

    def stage(self, destination: str | Path) -> Path:
        """Check that `destination` can be written, and return the temporary path to write to."""
        if _file_identity(destination) in self._read_files:
            raise Refusal(f"{destination} is an input of this job; give the output another name.")
        target = self._claim(destination)
        if os.path.exists(target):
            with self._feedback.replacing([str(target)]), _refuse_if_not_replaceable(destination):
                check_replaceable(target)
        self._staged[target] = self.scratch(target) / target.name
        if os.path.islink(destination):
            self._links.append(Path(destination))
        return self._staged[target]

    def stage_layer(self, destination: str) -> StagedLayer:
        """Check that a layer can be written into a GeoPackage, and return the object to write to.

        The job may read other layers of the same file.
        """
        path, name = split_layer(destination)[0], destination_layer(destination)
        if (_file_identity(path), name.lower()) in self._read_layers:
            raise Refusal(
                f"The layer {name} of {path} is an input of this job; give the output another name."
            )
        target = self._claim(path)
        layer = StagedLayer(destination, self.scratch(target) / target.name)
        self._layers.append(layer)
        if os.path.exists(target):
            source = join_layer(str(target), name)
            with self._feedback.replacing([source]), _refuse_if_not_replaceable(path):
                layer.check()
        return layer

    def _claim(self, destination: str | Path) -> Path:
        """Reserve a destination for one output, and return its real path."""
        identity = _file_identity(destination)
        if identity in self._claimed_files:
            raise Refusal(f"{destination} is named for two outputs; give each its own name.")
        target = Path(os.path.realpath(destination))
        if os.path.exists(target) and not os.path.isfile(target):
            raise Refusal(f"{destination} is not an ordinary file; give the output another name.")
        self._claimed_files.add(identity)
        return target

    def scratch(self, beside: str | Path) -> Path:
        """Return a new folder on the same disk as `beside`. It is removed when the job ends."""
        parent = next(p for p in Path(os.path.realpath(beside)).parents if os.path.exists(p))
        try:
            if not any(folder.parent == parent for folder in self._folders):
                _clear_leftovers(parent)
            # On Windows, `tempfile` would retry for ever in a folder that cannot be written, and
            # would make the outputs private to this user.
            folder = str(parent / f"{_PREFIX}{os.getpid()}-{secrets.token_hex(4)}")
            os.mkdir(folder)
        except OSError as error:
            raise Refusal(
                f"{beside} cannot be written ({error.strerror}); choose another folder."
            ) from error
        self._folders.append(Path(folder))
        self._feedback.partial(folder)
        return Path(folder)

    def _commit(self) -> None:
        """Move all outputs into place.

        Existing GeoPackages are written last, because that is the only step that cannot be undone.
        """
        sources = [str(target) for target in self._staged if target.exists()]
        sources += [
            join_layer(str(layer.file), layer.name) for layer in self._layers if layer.file.exists()
        ]
        with self._feedback.replacing(sources):
            new_files = {layer.file: layer.copy for layer in self._layers if layer.is_new_file()}
            with replaced_together(self._staged | new_files, self._links):
                for layer in self._layers:
                    if layer.file not in new_files:
                        layer.write_back()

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
            for layer in self._layers:
                layer.close()
            for folder in self._folders:
                shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError):
            names = ", ".join(map(str, [*self._staged, *(layer.file for layer in self._layers)]))
            raise Refusal(
                f"{names} could not be written ({error.strerror or error.__cause__ or error}); "
                "check that the disk has room and that no other program has the file open. "
                "Nothing has been replaced."
            ) from error
