"""The `predictlayers` job."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.predictlayers import PredictLayers
from ...jobs.roles import MEAN, VARIANCE
from ..families.regression.mapping import variance_count
from ..io.outputs import Outputs
from ..io.rasters.reading import Raster
from ..prediction.ensemble import open_ensemble
from ..prediction.task import Task
from ..prediction.writer import predict_scene
from ..support.feedback import Feedback, Stage
from ..support.names import distinct, layer_name, safe_stem
from .predict import order_of


def _all_files(paths: Sequence[str]) -> list[str]:
    """No scene's output may replace another scene."""
    files = list(paths)
    for path in paths:
        with suppress(Refusal), Raster(path) as raster:
            files += raster.files
    return files


def run(job: PredictLayers, feedback: Feedback) -> Results:
    results: Results = {"FOLDER": job.folder, "MEANS": [], "VARIANCES": []}
    inputs, count, failures = _all_files(job.inputs), len(job.inputs), []
    stems = distinct([safe_stem(path) for path in job.inputs])
    for number, (path, stem) in enumerate(zip(job.inputs, stems, strict=True)):
        try:
            with Raster(path) as raster:
                ensemble = open_ensemble(job.models, len(job.bands or raster.bands))
                roles = job.roles()
                if not variance_count(ensemble.models):
                    roles.remove(VARIANCE.name)
                task = Task(raster, order_of(job, roles))
                paths = {role: str(Path(job.folder, f"{stem}_{role}.tif")) for role in roles}
                with Outputs(inputs + task.files, feedback) as outputs:
                    staged = {role: outputs.stage(own) for role, own in paths.items()}
                    part = Stage(feedback, number / count, (number + 1) / count)
                    predict_scene(task, staged, part)
        except Refusal as refusal:
            name = layer_name(path)
            failures.append(str(refusal) if name in str(refusal) else f"{name}: {refusal}")
            feedback.warning(failures[-1])
            continue
        results["MEANS"].append(paths[MEAN.name])
        if VARIANCE.name in paths:
            results["VARIANCES"].append(paths[VARIANCE.name])
    if failures:
        written = f" The others are in {job.folder}." * (len(failures) < count)
        raise Refusal(
            f"{len(failures)} of {count} layers failed. {' '.join(failures[:10])}{written}"
        )
    return results
