"""Files that a later job reads back, and must not trust if anything has changed them.

Libraries notice only some damage. After the rest they crash, or give wrong values. So each such
file ends with a seal, which is a hash of its name and its content.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

_SEAL_BYTES = hashlib.sha256().digest_size


def _seal(path: Path, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(path.name.encode())
    digest.update(content)
    return digest.digest()


def write_sealed(path: Path, content: bytes | memoryview) -> None:
    """Write a file with its seal. It appears whole or not at all."""
    partial = path.with_suffix(f".{os.getpid()}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.write(_seal(path, content))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_sealed(path: Path) -> bytes | None:
    """Return a file's content, or None if the file is missing, unreadable or damaged."""
    try:
        with path.open("rb") as file:
            content = file.read(max(0, os.fstat(file.fileno()).st_size - _SEAL_BYTES))
            return content if file.read() == _seal(path, content) else None
    except OSError:
        return None
