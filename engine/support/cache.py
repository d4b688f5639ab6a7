"""The cache: folders for files that can be made again if they are lost.

The environment variable TERRASIGMA_CACHE sets where the cache is.
"""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

_MAX_AGE_SECONDS = 14 * 86_400
_MAX_FOLDER_BYTES = 4 << 30

_FILE_PATTERNS = {
    "compiled": r"\d+\.blob|[0-9a-f]{32}\.(blob|\d+)",
    "verdicts": r"[0-9a-f]{32}\.(msgpack|json|\d+)",
    "training": r"[0-9a-f]{32}\.(pt|\d+)",
}
"""The pattern of the file names that TerraSigma writes in each folder. Only these are deleted."""


def cache_folder(name: str) -> Path:
    """Return a folder in the cache, after deleting the files that are too old or do not fit.

    If the folder cannot be made, its path is still returned.
    """
    if chosen := os.environ.get("TERRASIGMA_CACHE"):
        # The chosen folder may hold the user's own files, so the cache gets a subfolder.
        folder = Path(chosen, "terrasigma-cache", name)
    else:
        folder = Path(platformdirs.user_cache_dir("terrasigma", False), name)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        cached = [
            file for file in folder.iterdir() if re.fullmatch(_FILE_PATTERNS[name], file.name)
        ]
        total_bytes = 0
        for file in sorted(cached, key=os.path.getmtime, reverse=True):
            status = file.stat()
            total_bytes += status.st_size
            if total_bytes > _MAX_FOLDER_BYTES or time.time() - status.st_mtime > _MAX_AGE_SECONDS:
                file.unlink()
    return folder
