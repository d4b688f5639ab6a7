"""What `train` and `classtrain` share: reading the labelled scenes, and saving what was trained."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.train import TrainingOptions
from ...models.format.card import Provenance
from ...models.format.model import Model, as_ensemble, to_file
from ...models.importers.loading import load
from ..data.bands import match_bands
from ..data.categories import coded_positions, find_categories
from ..data.chips import Chips
from ..data.cutting import SceneReading
from ..data.folds import Folds
from ..data.gaps import choose_optional_bands
from ..data.labels.rasters import RasterLabels
from ..data.labels.truth import Truth
from ..data.pairing import Located
from ..data.scenes import refuse_layers_as_scenes
from ..io.outputs import Outputs
from ..io.rasters.pixel_sizes import PixelSize
from ..io.rasters.reading import Content, Raster
from ..reports.starts import start_verdicts
from ..support.feedback import Feedback, Stage
from ..support.names import counted, file_name, safe_stem
from ..support.version import version
from ..training.budget import TimeBudget, ValidationEffort

if TYPE_CHECKING:
    from ...models.networks.architectures import Architecture
    from ..families.family import Learning
    from ..training.choice import Further
    from ..training.devices import Device
    from ..training.ensemble import TrainedEnsemble
    from ..training.learner import TrainingRun

_READING_DONE = 0.05
"""The position of the progress bar when the scenes have been read."""

_TRAINING_DONE = 0.95
"""The position of the progress bar when the ensemble has been trained."""

_MOST_NAMED_FILES = 20


def start_model(job: TrainingOptions, has_classes: bool) -> Model | None:
    """Return START_MODEL, if there is one. It must be of the job's own family."""
    model = load(job.start_model) if job.start_model else None
    if model and bool(model.card.classes) != has_classes:
        kind, tool = (
            ("classes", "a classifier") if model.card.classes else ("numbers", "an ensemble")
        )
        raise Refusal(f"{model.name} predicts {kind}; go on from it with “Train {tool}”.")
    return model


def scene_reading(
    job: TrainingOptions, scenes: Sequence[Located], start: Model | None
) -> SceneReading:
    """Return the bands and the pixel size with which all scenes are read.

    The band names are those of the `start` model, or else of the first scene. The pixel size is
    RESOLUTION, or that of the start model, or else that of the first scene that has a CRS.
    """
    with Raster(scenes[0].path, Content.PREDICTORS) as first:
        bands = start.card.bands if start else []
        names = [band.name for band in bands]
        chosen = match_bands(first, names, job.bands, start.name) if start else job.bands
        first.select(chosen or first.bands)
        coded = {*coded_positions(first, job.categorical)}
        coded |= {position for position, band in enumerate(bands) if band.categories}
        reading = SceneReading(first.names, job.bands, first.name, None, coded=sorted(coded))
    sizes = [scene.grid.pixel_size for scene in scenes]
    if not job.resolution:
        if start and start.card.pixel_size:
            own = PixelSize(start.card.pixel_size, start.card.pixel_size_is_true)
            return replace(reading, pixel_size=own)
        first_size = next(filter(None, (PixelSize.of(scene.grid) for scene in scenes)), None)
        return replace(reading, pixel_size=first_size)
    if not all(sizes):
        raise Refusal(
            f"{scenes[sizes.index(None)].name} has no CRS, and so no pixel size to change; "
            "assign it a CRS, or leave RESOLUTION empty."
        )
    return replace(reading, pixel_size=PixelSize((job.resolution, job.resolution)), tolerance=1e-3)


def _member_files(job: TrainingOptions) -> list[str]:
    """Return the path of each member's own model file, if MEMBER_FOLDER is set."""
    if not job.member_folder:
        return []
    names = [f"{safe_stem(job.model)}_member{n}.onnx" for n in range(1, job.members + 1)]
    return [str(Path(job.member_folder, name)) for name in names]


@dataclass
class Training:
    """A training whose scenes have been read."""

    job: TrainingOptions
    chips: Chips
    device: Device
    budget: TimeBudget
    report_path: Path | None
    feedback: Feedback
    start: Model | None
    trained: TrainedEnsemble[Any] | None = None

    def train(
        self,
        learning: Learning[Any, Any],
        folds: Folds,
        first: Architecture,
        further: Further | None,
    ) -> tuple[TrainedEnsemble[Any], TrainingRun]:
        """Train the ensemble. `further` replaces the `first` architecture where it is better."""
        from ..training.continuing import go_on
        from ..training.ensemble import train_ensemble
        from ..training.learner import TrainingRun

        job, feedback = self.job, self.feedback
        feedback.info(
            f"There are {self.chips.label_count:,} labelled pixels. They are split into "
            f"{folds.count} groups, in {folds.block_count} blocks of ground. Each member holds "
            "out one group, to be tested on, and learns from the others."
        )
        if folds.is_map_out_of_reach:
            feedback.info(
                "The labels lie in a small part of the scenes, so the error bars are tested "
                "only for the ground between them. Labels from further away would test more."
            )
        feedback.info(f"Training {counted(job.members, 'member')} on {self.device}.")
        run = TrainingRun(self.chips, folds, self.device, job.seed)
        scenes, labels = (
            [file_name(path) for path in paths[:_MOST_NAMED_FILES]]
            for paths in (job.inputs, job.labels or [job.points or ""])
        )
        provenance = Provenance(
            date.today().isoformat(),
            version(),
            scenes,
            labels,
            len(job.inputs),
            folds.count,
            folds.block_count,
        )
        progress = Stage(feedback, _READING_DONE, _TRAINING_DONE)

        def train(
            own: Learning[Any, Any],
            started: Sequence[Architecture] | None,
            budget: TimeBudget,
            stage: Feedback,
            effort: ValidationEffort | None = None,
        ) -> TrainedEnsemble[Any]:
            chosen, tried = (started, None) if started else ([first] * job.members, further)
            return train_ensemble(
                own, chosen, run, budget, bool(job.report), stage, tried, provenance, effort
            )

        if self.start:
            self.trained = go_on(
                self.start, learning, self.chips, job.members, train, self.budget, progress
            )
            feedback.info(*start_verdicts(self.trained.card))
        else:
            self.trained = train(learning, None, self.budget, progress)
        return self.trained, run


@contextmanager
def training(
    job: TrainingOptions,
    scenes: Sequence[Located],
    truth: Truth,
    reading: SceneReading,
    budget: TimeBudget,
    feedback: Feedback,
    start: Model | None,
    other_files: Sequence[str] = (),
) -> Iterator[Training]:
    """Read the labelled scenes, and yield their training. What it has trained is saved on exit."""
    labels_of_scene = truth.paths_of_scene if isinstance(truth, RasterLabels) else None
    refuse_layers_as_scenes(scenes, job.bands, labels_of_scene)
    input_files = [*truth.files, *other_files, *(file for scene in scenes for file in scene.files)]
    with Outputs([*input_files, *(start.files if start else ())], feedback) as outputs:
        model_path = outputs.stage(job.model)
        report_path = outputs.stage(job.report) if job.report else None
        member_paths = [outputs.stage(path) for path in _member_files(job)]

        # PyTorch takes seconds to import, so it is imported after the quick checks of the input.
        from ..training.devices import choose_device, limited_threads

        device = choose_device(job.device, feedback)
        scratch = outputs.scratch(job.model)
        with limited_threads(), closing(Chips(reading, scenes, truth, scratch)) as chips:
            chips.read(budget.reading_deadline, Stage(feedback, 0, _READING_DONE))
            choose_optional_bands(chips, feedback)
            find_categories(chips, feedback)
            yield (begun := Training(job, chips, device, budget, report_path, feedback, start))
        if begun.trained is None:
            raise AssertionError("Nothing has been trained.")
        model_path.write_bytes(to_file(as_ensemble(begun.trained.members)).SerializeToString())
        for path, member in zip(member_paths, begun.trained.members, strict=False):
            path.write_bytes(to_file(member).SerializeToString())
    for checkpoint in begun.trained.checkpoints:
        checkpoint.remove()


def results_of(job: TrainingOptions) -> Results:
    results: Results = {"MODEL": job.model}
    if job.member_folder:
        results |= {"MEMBER_FOLDER": job.member_folder, "MEMBER_MODELS": _member_files(job)}
    if job.report:
        results["REPORT"] = job.report
    return results
