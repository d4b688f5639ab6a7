"""The `train` job."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..jobs.errors import Refusal
from ..jobs.job import Results
from ..jobs.train import Train
from .feedback import Feedback, Stage
from .labels.pairing import Located
from .labels.truth import open_truth
from .names import safe_stem
from .outputs import Outputs
from .rasters.reading import Raster
from .training.chips import Chips, Reading
from .training.folds import assign


def _reading(job: Train, scenes: Sequence[Located]) -> Reading:
    """The first scene sets the bands and, without RESOLUTION, the pixel size."""
    with Raster(scenes[0].path) as first:
        first.select(job.bands or first.bands)
        names = first.names
    sizes = [scene.grid.pixel_size for scene in scenes]
    if not job.resolution:
        return Reading(names, job.bands, first.name, next(filter(None, sizes), None))
    if not all(sizes):
        raise Refusal(
            f"{scenes[sizes.index(None)].name} has no CRS, and so no pixel size to change; "
            "assign it a CRS, or leave RESOLUTION empty."
        )
    return Reading(names, job.bands, first.name, (job.resolution, job.resolution), 1e-3)


def run(job: Train, feedback: Feedback) -> Results:
    start, seconds = time.monotonic(), 60 * (job.minutes or math.inf)
    scenes = [Located.of(path) for path in job.inputs]
    truth = open_truth(job, scenes, feedback)
    results: Results = {"MODEL": job.model}
    with Outputs(
        [*truth.files, *(f for scene in scenes for f in scene.files)], feedback
    ) as outputs:
        model_path = outputs.stage(job.model)
        report_path = job.report and outputs.stage(job.report)
        member_paths = []
        if job.member_folder:
            names = (f"{safe_stem(job.model)}_member{n}.onnx" for n in range(1, job.members + 1))
            results["MEMBER_FOLDER"] = job.member_folder
            results["MEMBER_MODELS"] = [str(Path(job.member_folder, name)) for name in names]
            member_paths = [outputs.stage(path) for path in results["MEMBER_MODELS"]]

        # torch takes seconds to import, so the quick refusals come first.
        from ..models.model import as_ensemble, to_file
        from .training.devices import choose_device
        from .training.ensemble import train_ensemble

        device = choose_device(job.device, feedback)
        with closing(
            Chips(_reading(job, scenes), scenes, truth, outputs.scratch(job.model))
        ) as chips:
            chips.read(start + 0.4 * seconds, Stage(feedback, 0, 0.05))
            folds = assign(chips, job.members, job.seed, truth.name)
            feedback.info(
                f"{chips.count:,} labelled pixels, in {folds.count} folds of {folds.side:g}-pixel "
                f"blocks. Training {job.members} on {device}."
            )
            trained = train_ensemble(
                job,
                chips,
                folds,
                truth.targets,
                device,
                start + seconds,
                Stage(feedback, 0.05, 0.95),
            )
            if report_path:
                from .training.report import write_report

                write_report(report_path, Path(job.model).name, trained, chips, folds)
                results["REPORT"] = job.report
        model_path.write_bytes(to_file(as_ensemble(trained.members)).SerializeToString())
        for path, member in zip(member_paths, trained.members, strict=False):
            path.write_bytes(to_file(member).SerializeToString())
    trained.checkpoint.remove()
    return results
