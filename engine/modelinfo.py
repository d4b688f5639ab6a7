"""The `modelinfo` job."""

from __future__ import annotations

from ..jobs.job import Results
from ..jobs.modelinfo import ModelInfo
from ..models.loading import load
from .cards import as_text, describe
from .feedback import Feedback
from .outputs import Outputs
from .reports.page import Section, write_page


def run(job: ModelInfo, feedback: Feedback) -> Results:
    model = load(job.model)
    tables = describe(model.card)
    results = {"TEXT": as_text(tables)}
    feedback.info(results["TEXT"])
    if job.report:
        with Outputs(model.files, feedback) as outputs:
            write_page(outputs.stage(job.report), model.name, [], [Section("", tables)])
        results["REPORT"] = job.report
    return results
