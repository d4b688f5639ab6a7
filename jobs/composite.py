"""The parameters of `composite`, which makes one cloud-free raster from many dated scenes."""

from __future__ import annotations

from dataclasses import dataclass

from .job import parameter, reworded
from .kinds import Choice, Number, Numbers, RasterDestination
from .layers import WritesRasters
from .stack import Stack


@dataclass(frozen=True)
class Composite(WritesRasters):
    id = "composite"
    title = "Make a composite"
    help = (
        "This algorithm makes one raster without clouds from scenes of many dates. It takes "
        "Sentinel-2, Landsat and HLS products as you downloaded them, NetCDF files with a time axis, "
        "and any rasters whose clouds are nodata. Bands of the same name are combined, so scenes may "
        "come from several sensors and tiles. The bands get the same names every year, so that a "
        "model moves to the next one."
    )
    example = (
        "Give a year of Sentinel-2 products and choose series. You get each band for each month, "
        "from which a model can tell crops or tree species apart."
    )

    inputs: tuple[str, ...] = reworded(
        Stack,
        "inputs",
        label="Scenes",
        help="Give the scenes in any order. For a series, each needs a date in its metadata, in the "
        "name of its file or folder, or in the names of its bands.",
    )
    method: str = parameter(
        Choice(("median", "percentiles", "series")),
        "Method",
        "The median is each pixel's typical value. The percentiles also show how it varies. A series "
        "has the median of each period of the year, and fills gaps from the periods around them.",
        default="median",
    )
    periods: int = parameter(
        Number(1, 73, whole=True),
        "Periods in a year",
        "A series divides the calendar year into this many equal periods, so 12 gives the months. "
        "Scenes of different years share those periods.",
        default=12,
    )
    reference: str | None = reworded(
        Stack,
        "reference",
        help="The composite gets the extent, the pixels and the CRS of this raster. If this is "
        "empty, it covers all scenes, with the smallest pixels that they have.",
    )
    percentiles: tuple[float, ...] = parameter(
        Numbers(Number(0, 100)),
        "Percentiles",
        "The method percentiles gives these for each band.",
        default=(10, 50, 90),
        advanced=True,
    )
    scl_classes: tuple[int, ...] = reworded(Stack, "scl_classes")
    variables: tuple[str, ...] | None = reworded(Stack, "variables")
    bands: tuple[int, ...] | None = reworded(Stack, "bands")
    output: str = parameter(
        RasterDestination(),
        "Composite",
        "Its bands have names such as B04 for a median, B04_p90 for a percentile, and B04_jun in a "
        "series. A pixel that no scene shows is nodata.",
        required=True,
    )
