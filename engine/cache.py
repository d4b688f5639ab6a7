"""The user's cache folder, for what can be made again. TERRASIGMA_CACHE moves it."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

_KEPT_SECONDS = 14 * 86_400
_KEPT_BYTES = 4 << 30


def cache_folder(name: str) -> Path:
    """A folder in the cache, cleared of old files. It may not exist, if it cannot be made."""
    root = os.environ.get("TERRASIGMA_CACHE") or platformdirs.user_cache_dir("terrasigma", False)
    folder = Path(root, name)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        files, size = (
            sorted(((f.stat(), f) for f in folder.iterdir()), key=lambda e: -e[0].st_mtime),
            0,
        )
        for status, file in files:
            size += status.st_size
            if size > _KEPT_BYTES or time.time() - status.st_mtime > _KEPT_SECONDS:
                file.unlink()
    return folder
