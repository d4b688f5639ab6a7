"""The parameters of `stack`, which puts bands from several files into one raster."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import parameter
from .kinds import (
    Choice,
    Fields,
    Names,
    Number,
    Numbers,
    RasterDestination,
    RasterInput,
    VectorInput,
)
from .layers import WritesRasters
from .predict import BANDS


@dataclass(frozen=True)
class Stack(WritesRasters):
    id = "stack"
    title = "Stack bands"
    help = (
        "This algorithm puts bands from separate files onto one grid, and gives each band a name. "
        "The files may have any resolution and any CRS. You can give a Sentinel-2, Landsat or "
        "HLS product just as you downloaded it. Its values become reflectance from 0 to 1, and its "
        "clouds and shadows become nodata."
    )
    example = (
        "Give a Sentinel-2 product's ZIP file and an elevation model, and get one raster of 13 "
        "named bands at 10 m to train on."
    )

    inputs: tuple[str, ...] = parameter(
        RasterInput(many=True),
        "Rasters",
        "The bands of these rasters are stacked in the order of the list. For a product, give its "
        "ZIP or TAR file, its folder, its metadata file, or band files inside it. The pieces of an "
        "Earth Engine export are joined.",
        required=True,
    )
    reference: str | None = parameter(
        RasterInput(),
        "Reference grid",
        "The stack gets the extent, the pixels and the CRS of this raster. If this is empty, the "
        "input with the smallest pixels is used.",
    )
    band_names: tuple[str, ...] | None = parameter(
        Names(),
        "Band names",
        "Give one name for each band of the stack, separated by commas. If this is empty, the "
        "bands keep their own names. A band that has no name is named after its file, without any "
        "date.",
    )
    categorical: tuple[int, ...] | None = parameter(
        BANDS,
        "Rasters of categories",
        "Give the numbers, in the list above, of the rasters that hold categories such as geology. "
        "The first is 1. A raster with a colour table, class names or a paletted style counts as "
        "one anyway. Its codes are never averaged, and training reads them as categories.",
    )
    polygons: str | None = parameter(
        VectorInput(),
        "Polygons",
        "Give polygons, such as a soil map, to add their fields as bands.",
    )
    fields: tuple[str, ...] | None = parameter(
        Fields(of="POLYGONS", many=True),
        "Fields of the polygons",
        "Each of these becomes a band. Text and up to 200 different whole numbers are categories, "
        "and other numbers are a quantity.",
    )
    scales: tuple[float, ...] = parameter(
        Numbers(),
        "Scales",
        "Each value becomes value × scale + offset, after any scaling that its file states. Give "
        "one scale for all inputs, or one for each input. For a product other than Sentinel-2 L2A in "
        "its own format, your scale and offset replace the product's.",
        default=(1,),
        advanced=True,
    )
    offsets: tuple[float, ...] = parameter(
        Numbers(),
        "Offsets",
        "The offset is added to each value after it is scaled. Give one offset for all inputs, or "
        "one for each input.",
        default=(0,),
        advanced=True,
    )
    resampling: str = parameter(
        Choice(("auto", "nearest", "bilinear", "cubic", "average")),
        "Resampling",
        "Choose how the inputs are resampled to the grid: nearest, bilinear, cubic or average. "
        "With auto, smaller pixels are averaged, and larger pixels are interpolated bilinearly. "
        "Categories always take the majority of smaller pixels, and the nearest of larger ones.",
        default="auto",
        advanced=True,
    )
    cloud_mask: str | None = parameter(
        RasterInput(),
        "Cloud mask",
        "All bands become nodata where this raster shows cloud.",
        advanced=True,
    )
    cloud_values: tuple[float, ...] | None = parameter(
        Numbers(),
        "Cloud values",
        "Give the values of the cloud mask that mean cloud. If this is empty, every value except 0 "
        "means cloud, unless the mask is Landsat's QA_PIXEL, HLS's Fmask or Sentinel-2's SCL.",
        advanced=True,
    )
    scl_classes: tuple[int, ...] = parameter(
        Numbers(Number(0, 11, whole=True)),
        "Classes to drop",
        "Pixels in these classes of Sentinel-2's scene classification (SCL) become nodata, and so "
        "do those with the matching flags of Landsat and HLS. The default classes are no data, "
        "defects, cloud shadow, cloud and cirrus. Give only 0 to keep the clouds.",
        default=(0, 1, 3, 8, 9, 10),
        advanced=True,
    )
    variables: tuple[str, ...] | None = parameter(
        Names(),
        "Variables",
        "If a file holds several rasters, name the ones to take. They can be NetCDF variables, "
        "such as observations, or bands of a product, such as B02, B03, B04.",
        advanced=True,
    )
    bands: tuple[int, ...] | None = parameter(
        BANDS,
        "Bands",
        "Give the numbers of the bands to take from each input that has several. The first band is "
        "1. If this is empty, all bands are taken except an alpha band.",
        advanced=True,
    )
    output: str = parameter(
        RasterDestination(), "Stack", "The stacked bands are saved to this raster.", required=True
    )

    def check(self) -> None:
        if max(self.categorical or [0]) > len(self.inputs):
            raise Refusal(
                f"CATEGORICAL counts the inputs, so its numbers run from 1 to {len(self.inputs)}."
            )
        if bool(self.polygons) != bool(self.fields):
            raise Refusal("Give both POLYGONS and their FIELDS, or neither.")
        for name, numbers in (("SCALES", self.scales), ("OFFSETS", self.offsets)):
            if len(numbers) not in (1, len(self.inputs)):
                raise Refusal(
                    f"{name} has {len(numbers)} numbers for {len(self.inputs)} inputs; "
                    "give one for all, or one for each."
                )
