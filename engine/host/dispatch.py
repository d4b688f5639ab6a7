"""Run a job: the module named by its id does the work, and is imported only when needed."""

from __future__ import annotations

import importlib
import sys

from ...jobs.errors import Refusal
from ...jobs.job import Job, Results
from ...models.errors import ModelError
from ..support.feedback import Feedback

_EXTRAS = {
    "torch": (" with Training", "[train]"),
    **dict.fromkeys(("distributed", "tifffile"), (" with Cluster", "[cluster]")),
}


def run(job: Job, feedback: Feedback) -> Results:
    try:
        from ..io.rasters.environment import gdal_environment

        module = importlib.import_module(f"..commands.{job.id}", __package__)
        with gdal_environment():
            results: Results = module.run(job, feedback)
    except ModelError as error:
        raise Refusal(str(error)) from error
    except ModuleNotFoundError as error:
        tick, extra = _EXTRAS.get(error.name or "", ("", ""))
        raise Refusal(
            f"{job.id} needs the package {error.name}, which {sys.executable} does not have; "
            f"in QGIS run Set up the engine{tick}, "
            f"and elsewhere install terrasigma{extra} with pip."
        ) from error
    feedback.progress(1)
    return results
