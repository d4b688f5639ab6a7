"""Run a job. The module in `commands` with the job's id is imported, and does the work."""

from __future__ import annotations

import importlib
import sys

from ...jobs.errors import Refusal
from ...jobs.job import Job, Results
from ...jobs.nodata import TakesNodata
from ...models.errors import ModelError
from ..io.assumptions import assuming
from ..support.feedback import Feedback

_EXTRAS = {
    "torch": (" with Training", "[train]"),
    "distributed": (" with Cluster", "[cluster]"),
}
"""How to install each optional package: the option of the set-up in QGIS, and the extra for pip."""


def run(job: Job, feedback: Feedback) -> Results:
    """Run the job and return its results. A bad model or a missing package raises a Refusal."""
    try:
        from ..io.rasters.environment import gdal_environment

        module = importlib.import_module(f"..commands.{job.id}", __package__)
        nodata = job.nodata if isinstance(job, TakesNodata) else None
        with gdal_environment(), assuming(nodata, feedback):
            results: Results = module.run(job, feedback)
    except ModelError as error:
        raise Refusal(str(error)) from error
    except ModuleNotFoundError as error:
        setup_option, pip_extra = _EXTRAS.get(error.name or "", ("", ""))
        raise Refusal(
            f"{job.id} needs the package {error.name}, which {sys.executable} does not have. "
            f"In QGIS, run Set up the engine{setup_option}. "
            f"Outside QGIS, install terrasigma{pip_extra} with pip."
        ) from error
    feedback.progress(1)
    return results
