"""TerraSigma: maps with error bars.

Every algorithm is a function here, such as `terrasigma.predict(input=…, models=[…], mean=…)`.
Importing the package imports nothing heavy.
"""

from __future__ import annotations

import sys
from typing import Any, Callable

from .jobs import JOBS
from .jobs.errors import Refusal
from .jobs.functions import as_function
from .jobs.job import Job, Results

__all__ = ["Refusal"]
__all__ += JOBS


def classFactory(iface: Any) -> Any:
    """QGIS's entry point."""
    from .plugin import TerraSigmaPlugin

    return TerraSigmaPlugin(iface)


def _run(kind: type[Job], values: dict[str, Any]) -> Results:
    core = sys.modules.get("qgis.core")
    if core is not None and core.QgsApplication.instance() is not None:
        from .algorithms.provider import run_in_qgis

        return run_in_qgis(kind, values)
    from .engine.host.dispatch import run
    from .engine.support.feedback import LoggingFeedback

    return run(kind.from_values(values), LoggingFeedback())


def __getattr__(name: str) -> Callable[..., Results]:
    if name in JOBS:
        return as_function(JOBS[name], _run)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *JOBS})
