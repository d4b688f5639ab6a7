"""The `stack` job."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import parameter
from .kinds import Choice, Names, Number, Numbers, RasterDestination, RasterInput
from .layers import WritesRasters


@dataclass(frozen=True)
class Stack(WritesRasters):
    id = "stack"
    title = "Stack bands"
    help = (
        "Puts bands from separate files, at any resolution and in any CRS, onto one grid with a "
        "name each. A Sentinel-2 L2A product can be given as downloaded: it becomes reflectance "
        "from 0 to 1, with clouds and shadows missing."
    )
    example = (
        "Give a Sentinel-2 product's ZIP file and an elevation model, and get one raster of 13 "
        "named bands at 10 m to train on."
    )

    inputs: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Rasters",
        "Their bands are stacked in this order. A Sentinel-2 L2A product is its ZIP file, its SAFE "
        "folder, its MTD_MSIL2A.xml, or band files inside it.",
        required=True,
    )
    reference: str | None = parameter(
        RasterInput(),
        "Reference grid",
        "A raster whose extent, pixels and CRS the stack gets. Without it, those of the input with "
        "the finest pixels.",
    )
    band_names: tuple[str, ...] | None = parameter(
        Names(),
        "Band names",
        "One for each band of the stack, with commas between. Without it, the bands' own names, "
        "else their files', without dates.",
    )
    scales: tuple[float, ...] = parameter(
        Numbers(),
        "Scales",
        "A value becomes value × scale + offset, after any scaling that its file states. One "
        "number for all inputs, or one for each.",
        default=(1,),
        advanced=True,
    )
    offsets: tuple[float, ...] = parameter(
        Numbers(), "Offsets", "One for all inputs, or one for each.", default=(0,), advanced=True
    )
    resampling: str = parameter(
        Choice(("auto", "nearest", "bilinear", "cubic", "average")),
        "Resampling",
        "auto, nearest, bilinear, cubic or average. auto averages finer pixels, interpolates "
        "coarser ones bilinearly, and takes the nearest for classes with a colour table.",
        default="auto",
        advanced=True,
    )
    cloud_mask: str | None = parameter(
        RasterInput(),
        "Cloud mask",
        "All bands are missing where this raster shows cloud.",
        advanced=True,
    )
    cloud_values: tuple[float, ...] | None = parameter(
        Numbers(),
        "Cloud values",
        "The cloud mask's values that mean cloud. Without it, all but 0.",
        advanced=True,
    )
    scl_classes: tuple[int, ...] = parameter(
        Numbers(Number(0, 11, whole=True)),
        "Sentinel-2 classes to drop",
        "The scene classes (SCL) that become missing: by default no data, defects, cloud shadow, "
        "cloud and cirrus. Give 0 to keep the clouds.",
        default=(0, 1, 3, 8, 9, 10),
        advanced=True,
    )
    variables: tuple[str, ...] | None = parameter(
        Names(),
        "Variables",
        "What to take from a file that holds several rasters: NetCDF variables, such as "
        "observations, or a Sentinel-2 product's bands, such as B02, B03, B04.",
        advanced=True,
    )
    output: str = parameter(RasterDestination(), "Stack", "The stacked bands.", required=True)

    def check(self) -> None:
        for name, numbers in (("SCALES", self.scales), ("OFFSETS", self.offsets)):
            if len(numbers) not in (1, len(self.inputs)):
                raise Refusal(
                    f"{name} has {len(numbers)} numbers for {len(self.inputs)} inputs; "
                    "give one for all, or one for each."
                )
