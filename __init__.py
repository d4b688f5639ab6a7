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
    """Return the plugin. QGIS calls this function when it loads the plugin."""
    from .plugin import TerraSigmaPlugin

    return TerraSigmaPlugin(iface)


def _run(job_class: type[Job], values: dict[str, Any]) -> Results:
    """Run a job through Processing if QGIS is running, and otherwise in this process."""
    core = sys.modules.get("qgis.core")
    if core is not None and core.QgsApplication.instance() is not None:
        from .algorithms.provider import run_in_qgis

        return run_in_qgis(job_class, values)
    from .engine.host.dispatch import run
    from .engine.support.feedback import LoggingFeedback

    return run(job_class.from_values(values), LoggingFeedback())


def __getattr__(name: str) -> Callable[..., Results]:
    """Make the function for an algorithm, such as `predict`, when it is asked for."""
    if name in JOBS:
        return as_function(JOBS[name], _run)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *JOBS})
