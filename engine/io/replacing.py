"""Put finished files in the place of older ones: all of them, or none."""

from __future__ import annotations

import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ...jobs.errors import Refusal

_RASTER_SIDECARS = (".aux.xml", ".ovr", ".msk", ".ovr.aux.xml", ".msk.ovr")
SIDECARS = {
    ".tif": _RASTER_SIDECARS,
    ".tiff": _RASTER_SIDECARS,
    ".gpkg": ("-wal", "-shm", "-journal"),
}
"""Files that belong to one version of a file. Left beside a new one, they show the old numbers."""

_PATIENCE_SECONDS = 2
"""A virus scanner, or a map that is still being drawn, holds a file only for a moment."""


def with_sidecars(path: Path) -> list[Path]:
    """Return the path and the paths of its sidecars, whether they exist or not."""
    return [path, *(Path(f"{path}{end}") for end in SIDECARS.get(path.suffix.lower(), ()))]


def check_replaceable(path: Path) -> None:
    """Raise OSError if the file or one of its sidecars is write-protected, or in use on Windows."""
    for file in filter(os.path.isfile, with_sidecars(path)):
        if not os.access(file, os.W_OK):
            raise PermissionError(errno.EACCES, "it is write-protected", str(file))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                os.rename(file, file)  # This changes nothing. Windows refuses it for an open file.
                break
            except PermissionError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)


@contextmanager
def replaced_together(staged: Mapping[Path, Path]) -> Iterator[None]:
    """Move each staged file to its destination, and undo all that if a move or the body fails.

    `staged` maps a destination to its finished file. The old files are first moved into a folder
    beside them, which nothing else ever cleans. So even a killed process loses none, and never
    leaves old and new outputs mixed.
    """
    for destination in staged:
        check_replaceable(destination)
    old_files = [file for path in staged for file in with_sidecars(path) if file.is_file()]
    folder_name = f"terrasigma-replaced-{uuid.uuid4().hex[:8]}"
    set_aside = [(file, file.parent / folder_name / file.name) for file in old_files]
    moves = set_aside + [
        (new, place)
        for destination, file in staged.items()
        for new, place in zip(with_sidecars(file), with_sidecars(destination), strict=True)
        if new == file or new.exists()
    ]
    folders = {aside.parent for _, aside in set_aside}
    begun = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, destination))
            os.replace(source, destination)
        yield
    except BaseException as error:
        for source, destination in reversed(begun):
            if not source.exists():
                with suppress(OSError):
                    os.rename(destination, source)
        for folder in folders:
            with suppress(OSError):
                folder.rmdir()
        if left := [str(folder) for folder in folders if folder.exists()]:
            raise Refusal(
                f"The outputs could not be replaced ({error}), and not all of the old ones could "
                f"be put back. Move them back from {', '.join(left)}."
            ) from error
        raise
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
