"""The `predictlayers` job: predict many scenes, and report failures after the others are done."""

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
from ..io.rasters.reading import Content, Raster
from ..prediction.ensemble import open_ensemble
from ..prediction.task import Task
from ..prediction.writer import predict_scene
from ..support.feedback import Feedback, Stage
from ..support.names import distinct, layer_name, safe_stem
from .predict import order_of

_MOST_FAILURES_LISTED = 10


def _all_files(paths: Sequence[str]) -> list[str]:
    """Return the files of all the scenes, so that no scene's output can replace another scene."""
    files = list(paths)
    for path in paths:
        with suppress(Refusal), Raster(path) as raster:
            files += raster.files
    return files


def run(job: PredictLayers, feedback: Feedback) -> Results:
    results: Results = {"FOLDER": job.folder, "MEANS": [], "VARIANCES": []}
    input_files = _all_files(job.inputs)
    count = len(job.inputs)
    failures = []
    stems = distinct([safe_stem(path) for path in job.inputs])
    for number, (path, stem) in enumerate(zip(job.inputs, stems, strict=True)):
        try:
            with Raster(path, Content.PREDICTORS) as raster:
                ensemble = open_ensemble(job.models, len(job.bands or raster.bands))
                roles = job.roles()
                if not variance_count(ensemble.models):
                    roles.remove(VARIANCE.name)
                task = Task(raster, order_of(job, roles))
                paths = {role: str(Path(job.folder, f"{stem}_{role}.tif")) for role in roles}
                with Outputs(input_files + task.files, feedback) as outputs:
                    staged = {role: outputs.stage(output) for role, output in paths.items()}
                    progress = Stage(feedback, number / count, (number + 1) / count)
                    predict_scene(task, staged, progress)
        except Refusal as refusal:
            name = layer_name(path)
            failures.append(str(refusal) if name in str(refusal) else f"{name}: {refusal}")
            feedback.warning(failures[-1])
            continue
        results["MEANS"].append(paths[MEAN.name])
        if VARIANCE.name in paths:
            results["VARIANCES"].append(paths[VARIANCE.name])
    if failures:
        sentences = [
            f"{len(failures)} of {count} layers failed.",
            *failures[:_MOST_FAILURES_LISTED],
        ]
        if len(failures) < count:
            sentences.append(f"The others are in {job.folder}.")
        raise Refusal(" ".join(sentences))
    return results
