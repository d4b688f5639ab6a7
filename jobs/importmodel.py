"""The parameters of `importmodel`, which converts a model that was made elsewhere."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import Job, parameter
from .kinds import Choice, FileDestination, FileInput, Names, Number, Numbers
from .limits import MAX_TILE, check_overlap


@dataclass(frozen=True)
class ImportModel(Job):
    id = "importmodel"
    title = "Import a model"
    help = (
        "This algorithm turns a model that was made elsewhere into a TerraSigma model. You say "
        "what its outputs mean. It takes ONNX files, and the best_weights.pt checkpoints of the "
        "biomass UNet (Reangsang et al. 2024). Any outputs that you do not name become further "
        "bands of the mean layer."
    )
    example = (
        "A model has the outputs mu and log_var, and was trained on reflectance from 0 to 1. Give "
        "mu as the mean, log_var as the spread, logvariance as its kind, and 0.0001 as the scale."
    )

    input: str = parameter(
        FileInput(filter="Models (*.onnx *.pt *.pth)"),
        "Model file or folder",
        "Give an .onnx or .pt file. To import all the members in a folder, type or drop the path "
        "of that folder.",
        required=True,
    )
    mean_output: tuple[str, ...] | None = parameter(
        Names(),
        "Output that is the mean",
        "Give the name of the output that holds the mean, or name:1 for its first channel. For "
        "several targets, give several names, separated by commas. You can leave this empty if the "
        "model has only one output, or has outputs named mean and variance.",
    )
    spread_output: tuple[str, ...] | None = parameter(
        Names(),
        "Output that is the spread",
        "Give the name of the output that holds the spread, or name:1 for its first channel. Give "
        "one for each mean.",
    )
    spread: str | None = parameter(
        Choice(("variance", "sd", "logvariance")),
        "Kind of spread",
        "Say what the spread output holds: variance, sd (a standard deviation) or logvariance (the "
        "logarithm of the variance).",
    )
    class_output: str | None = parameter(
        Choice(("logits", "probabilities")),
        "Kind of class output",
        "For a segmentation model, say whether its output holds logits or probabilities, with a "
        "channel for each class. A single channel stands for the second of two classes. The model "
        "then runs in Predict classes.",
    )
    class_names: tuple[str, ...] | None = parameter(
        Names(),
        "Class names",
        "Give the names of a segmentation model's classes, in order and separated by commas.",
    )
    stacks: str | None = parameter(
        Choice(("raw", "scaled")),
        "Your stacks, for the biomass UNet",
        "Choose raw if your stacks hold Sentinel-2 values from 0 to 10000 and Sentinel-1 values in "
        "dB. Choose scaled if they already hold Sentinel-2 / 10000 and (dB + 30) / 30.",
    )
    band_names: tuple[str, ...] | None = parameter(
        Names(),
        "Band names",
        "Give the names of the bands that the model takes, in order and separated by commas.",
    )
    units: tuple[str, ...] | None = parameter(
        Names(), "Units", "Give the units of the means, such as Mg/ha."
    )
    resolution: float | None = parameter(
        Number(1e-4, 1e6),
        "Resolution in metres",
        "Give the pixel size that the model was trained at. Scenes with another pixel size are "
        "then resampled to it.",
    )
    scales: tuple[float, ...] = parameter(
        Numbers(),
        "Scales",
        "Each input value becomes value × scale + offset before the model reads it. Give one scale "
        "for all bands, or one for each band.",
        default=(1,),
    )
    offsets: tuple[float, ...] = parameter(
        Numbers(),
        "Offsets",
        "The offset is added to each input value after it is scaled. Give one offset for all "
        "bands, or one for each band.",
        default=(0,),
    )
    target_names: tuple[str, ...] | None = parameter(
        Names(), "Target names", "Give a name for each band of the result, in order.", advanced=True
    )
    output_scales: tuple[float, ...] = parameter(
        Numbers(),
        "Output scales",
        "Each predicted mean becomes mean × scale + offset, and its spread is scaled to match.",
        default=(1,),
        advanced=True,
    )
    output_offsets: tuple[float, ...] = parameter(
        Numbers(),
        "Output offsets",
        "The offset is added to each predicted mean after it is scaled. Give one offset for all "
        "means, or one for each mean.",
        default=(0,),
        advanced=True,
    )
    layout: str = parameter(
        Choice(("auto", "channels_first", "channels_last")),
        "Layout",
        "Say where the bands are in the model's input: channels_first or channels_last. With auto, "
        "this is worked out from the shape of the input.",
        default="auto",
        advanced=True,
    )
    smaller_output: str | None = parameter(
        Choice(("centred", "coarser")),
        "Smaller output",
        "Some models take a tile of a fixed size, and give an output of half or a quarter of that "
        "size. Choose centred if the output is the middle of the tile. Choose coarser if it is the "
        "whole tile in larger pixels.",
        advanced=True,
    )
    tile_size: int | None = parameter(
        Number(1, MAX_TILE, whole=True),
        "Tile size",
        "This becomes the model's default tile size, in pixels.",
        advanced=True,
    )
    overlap: int | None = parameter(
        Number(0, MAX_TILE, whole=True),
        "Overlap",
        "This becomes the model's default overlap between tiles, in pixels.",
        advanced=True,
    )
    model: str = parameter(
        FileDestination(), "Model", "The imported model is saved to this ONNX file.", required=True
    )

    def check(self) -> None:
        if self.class_output and (self.spread or self.spread_output or self.units):
            raise Refusal("Classes have no spread and no units; leave those or CLASS_OUTPUT empty.")
        if self.spread_output and not self.spread:
            raise Refusal("Say in SPREAD what SPREAD_OUTPUT is: variance, sd or logvariance.")
        if self.tile_size is not None and self.overlap is not None:
            check_overlap(self.overlap, self.tile_size)
