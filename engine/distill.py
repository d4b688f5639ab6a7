"""The `distill` job."""

from __future__ import annotations

import math
import time
from contextlib import closing

from ..jobs.distill import Distill
from ..jobs.job import Results
from ..models.model import to_file
from .cards import deviation_table
from .feedback import Feedback, Stage
from .labels.pairing import Located
from .outputs import Outputs
from .training.chips import Chips, Reading
from .training.folds import assign
from .training.teacher import Teacher

_PIXELS = 8_000_000
"""The ensemble predicts about this many, at most."""


def run(job: Distill, feedback: Feedback) -> Results:
    start, seconds = time.monotonic(), 60 * (job.minutes or math.inf)
    scenes = [Located.of(path) for path in job.inputs]
    teacher = Teacher(job, scenes)
    with Outputs(
        [*teacher.files, *(f for scene in scenes for f in scene.files)], feedback
    ) as outputs:
        path = outputs.stage(job.model)
        from .training.devices import choose_device
        from .training.student import train_student

        device = choose_device(job.device, feedback)
        names = [band.name for band in teacher.card.bands]
        reading = Reading(
            names, job.bands, teacher.name, teacher.ensemble.pixel_size, limit=_PIXELS
        )
        with closing(Chips(reading, scenes, teacher, outputs.scratch(job.model))) as chips:
            chips.read(start + 0.4 * seconds, Stage(feedback, 0, 0.2))
            feedback.info(
                f"The ensemble has predicted {chips.count:,} pixels. Training on {device}."
            )
            folds = assign(chips, 10, 0, teacher.name)
            model = train_student(
                teacher, chips, folds, device, start + seconds, Stage(feedback, 0.2, 0.98)
            )
        path.write_bytes(to_file(model).SerializeToString())
    text = "".join(table.as_text() for table in deviation_table(model.card))
    feedback.info(text)
    return {"MODEL": job.model, "TEXT": text}
