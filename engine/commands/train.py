"""The `train` job: read the labelled scenes, train an ensemble, and save it with its report."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.train import Train
from ...models.format.model import as_ensemble, to_file
from ..data.cells import with_cells
from ..data.chips import Chips
from ..data.cutting import SceneReading
from ..data.folds import assign
from ..data.gaps import choose_optional_bands
from ..data.labels.rasters import RasterLabels
from ..data.labels.settings import LabelSettings
from ..data.labels.subsets import open_dated_truth
from ..data.pairing import Located
from ..data.scenes import refuse_layers_as_scenes
from ..data.wild_labels import leave_out_wild_labels
from ..io.outputs import Outputs
from ..io.rasters.pixel_sizes import PixelSize
from ..io.rasters.reading import Content, Raster
from ..reports.cards import distributions
from ..reports.verdicts import training_verdicts
from ..support.feedback import Feedback, Stage
from ..support.names import counted, safe_stem
from ..training.budget import TimeBudget
from .settings import settings_of

_READING_DONE = 0.05
"""The position of the progress bar when the scenes have been read."""

_TRAINING_DONE = 0.95
"""The position of the progress bar when the ensemble has been trained."""


def _scene_reading(job: Train, scenes: Sequence[Located]) -> SceneReading:
    """Return the bands and the pixel size with which all scenes are read.

    The band names are those of the first scene. The pixel size is RESOLUTION, or else that of the
    first scene that has a CRS.
    """
    with Raster(scenes[0].path, Content.PREDICTORS) as first:
        first.select(job.bands or first.bands)
        names = first.names
    sizes = [scene.grid.pixel_size for scene in scenes]
    if not job.resolution:
        first_size = next(filter(None, (PixelSize.of(scene.grid) for scene in scenes)), None)
        return SceneReading(names, job.bands, first.name, first_size)
    if not all(sizes):
        raise Refusal(
            f"{scenes[sizes.index(None)].name} has no CRS, and so no pixel size to change; "
            "assign it a CRS, or leave RESOLUTION empty."
        )
    size = PixelSize((job.resolution, job.resolution))
    return SceneReading(names, job.bands, first.name, size, tolerance=1e-3)


def _member_files(job: Train) -> list[str]:
    """Return the path of each member's own model file, if MEMBER_FOLDER is set."""
    if not job.member_folder:
        return []
    names = [f"{safe_stem(job.model)}_member{n}.onnx" for n in range(1, job.members + 1)]
    return [str(Path(job.member_folder, name)) for name in names]


def run(job: Train, feedback: Feedback) -> Results:
    budget = TimeBudget.starting_now(job.minutes)
    scenes = [Located.of(path) for path in job.inputs]
    truth = open_dated_truth(settings_of(job, LabelSettings), scenes, feedback)
    labels_of_scene = truth.paths_of_scene if isinstance(truth, RasterLabels) else None
    refuse_layers_as_scenes(scenes, job.bands, labels_of_scene)
    input_files = [*truth.files, *(file for scene in scenes for file in scene.files)]
    with Outputs(input_files, feedback) as outputs:
        model_path = outputs.stage(job.model)
        report_path = outputs.stage(job.report) if job.report else None
        member_paths = [outputs.stage(path) for path in _member_files(job)]

        # PyTorch takes seconds to import, so it is imported after the quick checks of the input.
        from ...models.networks.architectures import ARCHITECTURES
        from ..families.regression.learning import RegressionLearning
        from ..training.devices import choose_device, limited_threads
        from ..training.ensemble import train_ensemble
        from ..training.learner import TrainingRun

        device = choose_device(job.device, feedback)
        scratch = outputs.scratch(job.model)
        reading = _scene_reading(job, scenes)
        reading = with_cells(reading, truth, scenes, bool(job.resolution), feedback)
        with limited_threads(), closing(Chips(reading, scenes, truth, scratch)) as chips:
            chips.read(budget.reading_deadline, Stage(feedback, 0, _READING_DONE))
            choose_optional_bands(chips, feedback)
            leave_out_wild_labels(chips, feedback)
            folds = assign(chips, job.members, job.seed, truth.name)
            feedback.info(
                f"There are {chips.label_count:,} labelled pixels. They are split into "
                f"{folds.count} groups, in {folds.block_count} blocks of ground. Each member holds "
                "out one group, to be tested on, and learns from the others."
            )
            if folds.is_map_out_of_reach:
                feedback.info(
                    "The labels lie in a small part of the scenes, so the error bars are tested "
                    "only for the ground between them. Labels from further away would test more."
                )
            feedback.info(f"Training {counted(job.members, 'member')} on {device}.")
            training = TrainingRun(chips, folds, device, job.seed)
            bounds = job.lower_bound, job.upper_bound
            is_auto = job.architecture == "auto"
            trained = train_ensemble(
                RegressionLearning(
                    chips, truth.targets, job.units, job.distribution, job.loss, bounds, feedback
                ),
                [ARCHITECTURES["near" if is_auto else job.architecture]] * job.members,
                training,
                budget,
                for_report=bool(job.report),
                feedback=Stage(feedback, _READING_DONE, _TRAINING_DONE),
                further=ARCHITECTURES["wide" if device.kind == "cuda" else "lean"]
                if is_auto
                else None,
            )
            for line in [*distributions(trained.card), *training_verdicts(trained.card)]:
                feedback.info(line)
            if report_path:
                from ..training.report import write_report

                write_report(report_path, Path(job.model).name, trained, training)
        model_path.write_bytes(to_file(as_ensemble(trained.members)).SerializeToString())
        for path, member in zip(member_paths, trained.members, strict=False):
            path.write_bytes(to_file(member).SerializeToString())
    for checkpoint in trained.checkpoints:
        checkpoint.remove()
    results: Results = {"MODEL": job.model}
    if job.member_folder:
        results |= {"MEMBER_FOLDER": job.member_folder, "MEMBER_MODELS": _member_files(job)}
    if job.report:
        results["REPORT"] = job.report
    return results
