"""The user's cache folder, for what can be made again. TERRASIGMA_CACHE moves it."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

_KEPT_SECONDS = 14 * 86_400


def cache_folder(name: str) -> Path:
    """A folder in the cache, cleared of old files. It may not exist, if it cannot be made."""
    root = os.environ.get("TERRASIGMA_CACHE") or platformdirs.user_cache_dir("terrasigma", False)
    folder = Path(root, name)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        for file in folder.iterdir():
            if time.time() - file.stat().st_mtime > _KEPT_SECONDS:
                file.unlink()
    return folder
