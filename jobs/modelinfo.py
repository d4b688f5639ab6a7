"""The `modelinfo` job."""

from __future__ import annotations

from dataclasses import dataclass

from .job import ExtraResult, Job, parameter
from .kinds import HTML, FileInput, Text


@dataclass(frozen=True)
class ModelInfo(Job):
    id = "modelinfo"
    title = "Describe a model"
    help = (
        "Shows a model's card: the bands and pixel size that it needs, what it predicts and in "
        "which units, the values that it was trained on, and its held-out scores."
    )
    example = "A colleague sends you a model. See which bands it needs, and how good it is."
    extra_results = (ExtraResult("TEXT", Text(), "The card as text"),)

    model: str = parameter(FileInput(), "Model", "An ONNX file.", required=True)
    report: str | None = parameter(HTML, "Report", "The card as a page.", suggested=True)
