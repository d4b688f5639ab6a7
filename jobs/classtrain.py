"""The parameters of `classtrain`, which trains an ensemble that tells classes apart."""

from __future__ import annotations

from dataclasses import dataclass

from .job import parameter
from .kinds import Choice
from .labels import LabelledWithClasses
from .train import TrainingOptions


@dataclass(frozen=True)
class ClassTrain(LabelledWithClasses, TrainingOptions):
    id = "classtrain"
    title = "Train a classifier"
    help = (
        "This algorithm trains an ensemble to tell classes apart, such as kinds of land cover, and "
        "saves it as one ONNX file. Each member holds out different polygons or blocks of ground. "
        "Its results on those decide when it stops training, and calibrate its probabilities."
    )
    example = (
        "Draw three or more polygons for each of water, forest and fields on a Sentinel-2 scene, "
        "with the class in a text field. Predict classes can then map the whole scene."
    )

    architecture: str = parameter(
        Choice(("auto", "pixel", "near", "lean", "wide", "biomass", "residual", "resnet18")),
        "Architecture",
        "Choose the network. The pixel network sees each pixel alone, the near one sees two pixels "
        "in each direction, and the lean one about thirty. With auto, the scores on held-out "
        "labels choose pixel, lean or a mix. The wide, biomass and residual networks are larger, and "
        "are best trained on a GPU. For aerial photographs, resnet18 starts from pretrained weights.",
        default="auto",
        advanced=True,
    )
