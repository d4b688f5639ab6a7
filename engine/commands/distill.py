"""The `distill` job: train one small network, the student, to imitate an ensemble."""

from __future__ import annotations

from contextlib import closing

from ...jobs.distill import Distill
from ...jobs.job import Results
from ...models.format.model import to_file
from ..data.chips import Chips
from ..data.cutting import SceneReading
from ..data.folds import assign
from ..data.gaps import choose_optional_bands
from ..data.pairing import Located
from ..io.outputs import Outputs
from ..prediction.settings import PredictionSettings
from ..reports.cards import as_text, deviation_table
from ..support.feedback import Feedback, Stage
from ..training.budget import TimeBudget
from ..training.teacher import Teacher

_TEACHER_PIXELS = 8_000_000
"""The ensemble predicts about this many pixels at most, for the student to learn from."""

_FOLDS = 10
"""The student holds out one of this many folds."""

_PREDICTING_DONE = 0.2
"""The position of the progress bar when the ensemble has predicted the scenes."""

_TRAINING_DONE = 0.98
"""The position of the progress bar when the student has been trained."""


def run(job: Distill, feedback: Feedback) -> Results:
    budget = TimeBudget.starting_now(job.minutes)
    scenes = [Located.of(path) for path in job.inputs]
    teacher = Teacher(PredictionSettings(job.models, job.bands, device=job.device), scenes)
    input_files = [*teacher.files, *(file for scene in scenes for file in scene.files)]
    with Outputs(input_files, feedback) as outputs:
        path = outputs.stage(job.model)

        # PyTorch takes seconds to import, so it is imported after the quick checks of the input.
        from ..training.devices import choose_device, limited_threads
        from ..training.learner import TrainingRun
        from ..training.student import train_student

        device = choose_device(job.device, feedback)
        band_names = [band.name for band in teacher.card.bands]
        pixel_size = teacher.ensemble.pixel_size
        categories = {i: b.categories for i, b in enumerate(teacher.card.bands) if b.categories}
        reading = SceneReading(
            band_names,
            job.bands,
            teacher.name,
            pixel_size,
            enough_labels=_TEACHER_PIXELS,
            coded=list(categories),
        )
        scratch = outputs.scratch(job.model)
        with limited_threads(), closing(Chips(reading, scenes, teacher, scratch)) as chips:
            chips.read(budget.reading_deadline, Stage(feedback, 0, _PREDICTING_DONE))
            choose_optional_bands(chips, feedback)
            chips.categories = categories
            feedback.info(
                f"The ensemble has predicted {chips.label_count:,} pixels. "
                f"One small network now learns from these predictions on {device}."
            )
            training = TrainingRun(chips, assign(chips, _FOLDS, 0, teacher.name), device, seed=0)
            progress = Stage(feedback, _PREDICTING_DONE, _TRAINING_DONE)
            model = train_student(teacher, training, budget, progress)
        path.write_bytes(to_file(model).SerializeToString())
    text = as_text(deviation_table(model.card))
    feedback.info(text)
    return {"MODEL": job.model, "TEXT": text}
