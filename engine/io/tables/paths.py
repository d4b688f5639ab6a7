"""Hand the paths of tables to pyogrio, which reads every path as if it were a web address."""

from __future__ import annotations

from pathlib import Path

from pyogrio.util import vsi_path

from ....jobs.errors import Refusal


def for_pyogrio(path: str | Path) -> Path:
    """Return the path in the system's own spelling. Refuse it if pyogrio would cut it short.

    On Linux and macOS, pyogrio takes ! for the end of an archive's name, and drops what follows a ;.
    """
    path = Path(path)
    if not vsi_path(path).endswith(str(path)):
        raise Refusal(f"The path {path} cannot be used for a table; rename it without ! and ;.")
    return path
