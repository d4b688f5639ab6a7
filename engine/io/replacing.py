"""Put finished files in the place of older ones: all of them, or none."""

from __future__ import annotations

import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ...jobs.errors import Refusal

_RASTER_SIDECARS = (".aux.xml", ".ovr", ".msk", ".ovr.aux.xml", ".msk.ovr")
SIDECARS = {
    ".tif": _RASTER_SIDECARS,
    ".tiff": _RASTER_SIDECARS,
    ".gpkg": ("-wal", "-shm", "-journal"),
}
"""The endings of a file's sidecars: the extra files that belong to one version of that file.

If old sidecars stay beside a new file, programs show the old numbers.
"""

_WAIT_SECONDS = 2
"""How long to wait for a file that is in use.

A virus scanner, or a map that is still being drawn, holds a file only for a moment.
"""


def with_sidecars(path: Path) -> list[Path]:
    """Return the path and the paths of its sidecars, whether they exist or not."""
    return [path, *(Path(f"{path}{end}") for end in SIDECARS.get(path.suffix.lower(), ()))]


def check_replaceable(path: Path) -> None:
    """Raise OSError if the file or one of its sidecars is write-protected, or in use on Windows."""
    for file in filter(os.path.isfile, with_sidecars(path)):
        if not os.access(file, os.W_OK):
            raise PermissionError(errno.EACCES, "it is write-protected", str(file))
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            try:
                os.rename(file, file)  # This changes nothing. Windows refuses it for an open file.
                break
            except PermissionError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)


@contextmanager
def replaced_together(staged: Mapping[Path, Path], links: Sequence[Path]) -> Iterator[None]:
    """Move each staged file to its destination. If a move or the `with` body fails, undo them.

    `staged` maps a destination to its finished file. `links` are symbolic links to destinations,
    whose sidecars must go too. The old files are first moved into a folder beside them, which no
    other code ever removes. So even a killed process loses no old file, and never leaves old and
    new outputs mixed.
    """
    for destination in staged:
        check_replaceable(destination)
    old_files = [file for path in staged for file in with_sidecars(path) if file.is_file()]
    old_files += [file for link in links for file in with_sidecars(link)[1:] if file.is_file()]
    folder_name = f"terrasigma-replaced-{uuid.uuid4().hex[:8]}"
    set_aside = [(file, file.parent / folder_name / file.name) for file in old_files]
    moves = list(set_aside)
    for destination, staged_file in staged.items():
        pairs = zip(with_sidecars(staged_file), with_sidecars(destination), strict=True)
        moves += [(new, target) for new, target in pairs if new == staged_file or new.exists()]
    backup_folders = {backup.parent for _, backup in set_aside}
    started_moves = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            started_moves.append((source, destination))
            os.replace(source, destination)
        yield
    except BaseException as error:
        for source, destination in reversed(started_moves):
            if not source.exists():
                with suppress(OSError):
                    os.rename(destination, source)
        for folder in backup_folders:
            with suppress(OSError):
                folder.rmdir()
        if remaining := [str(folder) for folder in backup_folders if folder.exists()]:
            raise Refusal(
                f"The outputs could not be replaced ({error}), and not all of the old ones could "
                f"be put back. Move them back from {', '.join(remaining)}."
            ) from error
        raise
    for folder in backup_folders:
        shutil.rmtree(folder, ignore_errors=True)
