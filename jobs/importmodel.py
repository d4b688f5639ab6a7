"""The `importmodel` job."""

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
        "Turns a model made elsewhere into a TerraSigma model, given what its outputs mean. It "
        "takes ONNX files, and the best_weights.pt checkpoints of the biomass UNet (Reangsang et "
        "al. 2024). Outputs that are not named become further bands of the mean."
    )
    example = (
        "A model has the outputs mu and log_var, and was trained on reflectance from 0 to 1. Give "
        "mu as the mean, log_var as the spread, logvariance as its kind, and 0.0001 as the scale."
    )

    input: str = parameter(
        FileInput(filter="Models (*.onnx *.pt *.pth)"),
        "Model file or folder",
        "An .onnx or .pt file. Type or drop the path of a folder to import all the members in it.",
        required=True,
    )
    mean_output: tuple[str, ...] | None = parameter(
        Names(),
        "Output that is the mean",
        "Its name, or name:1 for its first channel; several, with commas between, for several "
        "targets. Not needed where it is called mean, or is the only output.",
    )
    spread_output: tuple[str, ...] | None = parameter(
        Names(), "Output that is the spread", "Named like the mean; one for each mean."
    )
    spread: str | None = parameter(
        Choice(("variance", "sd", "logvariance")),
        "Kind of spread",
        "What that output is: variance, sd (a standard deviation) or logvariance.",
    )
    stacks: str | None = parameter(
        Choice(("raw", "scaled")),
        "Your stacks, for the biomass UNet",
        "raw if they hold Sentinel-2 from 0 to 10000 and Sentinel-1 in dB; scaled if they already "
        "hold Sentinel-2 / 10000 and (dB + 30) / 30.",
    )
    band_names: tuple[str, ...] | None = parameter(
        Names(), "Band names", "The bands that the model takes, in order, with commas between."
    )
    units: tuple[str, ...] | None = parameter(Names(), "Units", "Of the means, such as Mg/ha.")
    resolution: float | None = parameter(
        Number(1e-4, 1e6),
        "Resolution in metres",
        "The pixel size that the model was trained at. Other scenes are then resampled to it.",
    )
    scales: tuple[float, ...] = parameter(
        Numbers(),
        "Scales",
        "The model is fed value × scale + offset. One number for all bands, or one for each.",
        default=(1,),
    )
    offsets: tuple[float, ...] = parameter(
        Numbers(), "Offsets", "One for all bands, or one for each.", default=(0,)
    )
    target_names: tuple[str, ...] | None = parameter(
        Names(), "Target names", "A name for each band of the result, in order.", advanced=True
    )
    output_scales: tuple[float, ...] = parameter(
        Numbers(),
        "Output scales",
        "A mean becomes mean × scale + offset, and its spread is scaled to match.",
        default=(1,),
        advanced=True,
    )
    output_offsets: tuple[float, ...] = parameter(
        Numbers(),
        "Output offsets",
        "One for all means, or one for each.",
        default=(0,),
        advanced=True,
    )
    layout: str = parameter(
        Choice(("auto", "channels_first", "channels_last")),
        "Layout",
        "Where the input has its bands: channels_first or channels_last. auto reads it from the "
        "input's shape.",
        default="auto",
        advanced=True,
    )
    smaller_output: str | None = parameter(
        Choice(("centred", "coarser")),
        "Smaller output",
        "For a fixed tile whose output is half its size, or a quarter: centred if that is the "
        "tile's middle, coarser if it is the whole tile in larger pixels.",
        advanced=True,
    )
    tile_size: int | None = parameter(
        Number(1, MAX_TILE, whole=True), "Tile size", "The model's default tile.", advanced=True
    )
    overlap: int | None = parameter(
        Number(0, MAX_TILE, whole=True), "Overlap", "Its default overlap, in pixels.", advanced=True
    )
    model: str = parameter(FileDestination(), "Model", "The imported model.", required=True)

    def check(self) -> None:
        if self.spread_output and not self.spread:
            raise Refusal("Say in SPREAD what SPREAD_OUTPUT is: variance, sd or logvariance.")
        if self.tile_size is not None and self.overlap is not None:
            check_overlap(self.overlap, self.tile_size)
