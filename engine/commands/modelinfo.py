"""The `modelinfo` job: show a model's card as text, and as a report if one is asked for."""

from __future__ import annotations

from pathlib import Path

from ...jobs.job import Results
from ...jobs.modelinfo import ModelInfo
from ...models.errors import StationModel
from ...models.importers.loading import load, load_station_model
from ..io.outputs import Outputs
from ..reports.cards import as_text, describe, describe_stations
from ..reports.page import Section, write_page
from ..support.feedback import Feedback


def run(job: ModelInfo, feedback: Feedback) -> Results:
    try:
        model = load(job.model)
        tables = describe(model.card)
        files = model.files
    except StationModel:
        card, _, files = load_station_model(job.model)
        tables = describe_stations(card)
    results = {"TEXT": as_text(tables)}
    feedback.info(results["TEXT"])
    if job.report:
        with Outputs(files, feedback) as outputs:
            write_page(outputs.stage(job.report), Path(job.model).name, [], [Section("", tables)])
        results["REPORT"] = job.report
    return results
