"""The `predict` job."""

from __future__ import annotations

from pathlib import Path

from ..jobs.job import Results
from ..jobs.predict import Predict
from .feedback import Feedback
from .names import safe_stem
from .outputs import Outputs
from .prediction.products import Request
from .prediction.task import Task
from .prediction.writer import predict_scene
from .rasters.reading import Raster


def run(job: Predict, feedback: Feedback) -> Results:
    paths = job.layers()
    request = Request(list(paths), bool(job.member_folder), job.quantile_levels, job.thresholds)
    results: Results = {role.upper(): path for role, path in paths.items()}
    with Raster(job.input) as raster:
        task = Task(raster, job, request)
        if job.member_folder:
            results |= {
                "MEMBER_FOLDER": job.member_folder,
                "MEMBER_MEANS": [],
                "MEMBER_VARIANCES": [],
            }
            # Named after the mean layer, so that runs which share the folder do not collide.
            for key, layer in task.products.described.items():
                if key not in paths:
                    paths[key] = str(Path(job.member_folder, f"{safe_stem(job.mean)}_{key}.tif"))
                    results[f"MEMBER_{layer.role.upper()}S"].append(paths[key])
        with Outputs(task.files, feedback) as outputs:
            staged = {key: outputs.stage(path) for key, path in paths.items()}
            predict_scene(task, staged, feedback)
    return results
