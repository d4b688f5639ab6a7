"""The cache, for what can be made again. TERRASIGMA_CACHE moves it."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

_KEPT_SECONDS = 14 * 86_400
_KEPT_BYTES = 4 << 30

_OWN_FILES = {
    "compiled": r"\d+\.blob",
    "verdicts": r"[0-9a-f]{32}\.(msgpack|json)",
    "training": r"[0-9a-f]{32}\.(pt|\d+)",
}
"""The names of the files that TerraSigma writes into each folder. No other file is ever deleted."""


def cache_folder(name: str) -> Path:
    """Return a folder in the cache, cleared of old files. It is missing if it cannot be made."""
    if chosen := os.environ.get("TERRASIGMA_CACHE"):
        folder = Path(chosen, "terrasigma-cache", name)  # The user's own files may lie beside it.
    else:
        folder = Path(platformdirs.user_cache_dir("terrasigma", False), name)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        own = [file for file in folder.iterdir() if re.fullmatch(_OWN_FILES[name], file.name)]
        size = 0
        for file in sorted(own, key=os.path.getmtime, reverse=True):
            status = file.stat()
            size += status.st_size
            if size > _KEPT_BYTES or time.time() - status.st_mtime > _KEPT_SECONDS:
                file.unlink()
    return folder
