"""The parameters of `modelinfo`, which shows what a model needs and what it predicts."""

from __future__ import annotations

from dataclasses import dataclass

from .job import ExtraResult, Job, parameter
from .kinds import HTML, FileInput, Text


@dataclass(frozen=True)
class ModelInfo(Job):
    id = "modelinfo"
    title = "Describe a model"
    help = (
        "This algorithm shows a model's card, which is the description stored in its file. The "
        "card lists the bands and the pixel size that the model needs, what it predicts and in "
        "which units, the values that it was trained on, and its scores on held-out labels."
    )
    example = "A colleague sends you a model. See which bands it needs, and how good it is."
    extra_results = (ExtraResult("TEXT", Text(), "The card as text"),)

    model: str = parameter(
        FileInput(), "Model", "Give the ONNX file of the model to describe.", required=True
    )
    report: str | None = parameter(
        HTML, "Report", "The report shows the model's card as a web page.", suggested=True
    )
