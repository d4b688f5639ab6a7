"""Open the inputs of a stack as groups of named bands, in real units and without their clouds."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
from rasterio.enums import Resampling
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ..io.assumptions import current_assumptions
from ..io.products import landsat, sentinel2
from ..io.products.clouds import cloud_test
from ..io.products.product import Product, band_key
from ..io.rasters.borders import ZeroBorder
from ..io.rasters.containers import variables_of
from ..io.rasters.grid import Grid, overlap
from ..io.rasters.legends import holds_classes
from ..io.rasters.pixel_sizes import true_pixel_size
from ..io.rasters.reading import BandSource, Content, Raster
from ..io.rasters.resampling import aligned
from ..io.rasters.sources import Masked, Mosaic
from ..support.arrays import Floats
from ..support.names import file_name, safe_stem

NO_SCALING = (1, 0)
"""The scale and the offset that leave values unchanged."""

_UNKNOWN_PIXEL_SIDE = 1e30
"""The side that is assumed for the pixels of a raster without a CRS, so that they are the coarsest."""

_EXPORT_PIECE = re.compile(r"-?\d{10}-\d{10}(?=\.\w+$)")
"""Matches the row and the column that Earth Engine adds to the name of each piece of an export."""

_SPECTRAL_BAND = re.compile(r"(?i)(^|[\W_])(red|green|blue|nir|swir\d*|b(and)?_?\d+a?|[vh]{2})\b")


@dataclass(frozen=True)
class StackSettings:
    """Which bands are taken, and how. `jobs/stack.py` explains each setting."""

    inputs: Sequence[str]
    variables: Sequence[str] | None
    bands: Sequence[int] | None
    scl_classes: Sequence[int]
    scales: Sequence[float] = (1,)
    offsets: Sequence[float] = (0,)
    cloud_mask: str | None = None
    categorical: Sequence[int] | None = None


@dataclass(frozen=True)
class BandGroup:
    """The bands that one raster adds to the stack."""

    raster: Raster
    source: BandSource
    """What the values are read from: the raster itself, or a masked or completed form of it."""
    names: Sequence[str]
    units: Sequence[str | None]
    scaling: tuple[float, float]
    """The scale and the offset that the user has given."""
    coded: Sequence[int] = ()
    """The positions of the bands that hold categories."""
    is_of_product: bool = False


def band_name(source: str) -> str:
    """Return a name for a band, made from the name of its file.

    A model matches bands by name, so the name must be the same for every scene. If the file name
    has exactly one word such as B04 or VV, that is the name. Otherwise dates are removed from it.
    """
    is_gdal_name = re.match(r"\w\w+:", source)  # An example is NETCDF:file.nc:variable.
    stem = source.rpartition(":")[2].strip("/") if is_gdal_name else safe_stem(source)
    words = re.split(r"[\W_]+", stem)
    band_words = [word for word in words if re.fullmatch(r"(?i)B\d\d?A?|[VH][VH]", word)]
    if len(band_words) == 1:
        return band_words[0]
    undated = re.sub(r"\d{4}-\d\d-\d\d|\d{6,}(T\d+)?", "", stem)
    with_single_separators = re.sub(r"([_\- ])[_\- ]+", r"\1", undated)
    return with_single_separators.strip("_- ") or stem


class _WithoutBorder:
    """One band of an image whose bands are separate files, without the image's border of zeros."""

    def __init__(self, source: BandSource, border: ZeroBorder) -> None:
        self._source = source
        self._border = border
        self.grid, self.count = source.grid, source.count

    def read(self, window: Window) -> Floats:
        values = self._source.read(window)
        self._border.blank(values, window)
        return values


class StackInputs:
    """The open inputs of one stack. `closing` closes them."""

    def __init__(self, settings: StackSettings, closing: ExitStack) -> None:
        self._settings = settings
        self._closing = closing
        self._assumptions = current_assumptions()
        self.files: list[str] = []
        self.masked_products: dict[str, Masked] = {}
        """For each product whose clouds are masked, its first band, by the product's name."""
        self.groups: list[BandGroup] = []
        exports: dict[str, list[str]] = {}
        for path in settings.inputs:
            if _EXPORT_PIECE.search(path):
                exports.setdefault(_EXPORT_PIECE.sub("", path), []).append(path)
        for index, path in enumerate(settings.inputs):
            # SCALES and OFFSETS each hold one number for all inputs, or one for each input.
            scale = settings.scales[index % len(settings.scales)]
            scaling = scale, settings.offsets[index % len(settings.offsets)]
            pieces = exports.get(_EXPORT_PIECE.sub("", path), []) if exports else []
            if product := sentinel2.open_product(path) or landsat.open_product(path):
                self.groups += self._product_groups(product, scaling)
            elif path not in pieces:
                self.groups += self._file_groups(path, scaling)
            elif path == pieces[0]:
                self.groups.append(self._export_group(pieces, scaling))
        self._drop_shared_borders()

    def open(self, path: str, content: Content = Content.PREDICTORS) -> Raster:
        """Open a raster, and count its files among the inputs."""
        raster = self._closing.enter_context(Raster(path, content))
        self.files += raster.files
        return raster

    def _product_groups(
        self, product: Product, scaling: tuple[float, float]
    ) -> Iterator[BandGroup]:
        """Yield the bands of a product in real units, with its clouds masked.

        Clouds are masked before resampling, so that they do not leak into the pixels beside them.
        """
        self.files += product.files
        asked = [band_key(name) for name in self._settings.variables or ()]
        asked = [key for key in asked if re.fullmatch(r"B\d[\dA]", key)]
        keys = asked if asked and len(product.selected) > 1 else product.selected
        if missing := [key for key in keys if key not in product.bands]:
            raise Refusal(f"{product.name} has no {missing[0]}; it has {', '.join(product.bands)}.")
        # A mask that the user gives as CLOUD_MASK is applied in the way that the user says.
        given_mask = file_name(self._settings.cloud_mask or "")
        clouds = None
        if product.clouds and file_name(product.clouds) != given_mask:
            clouds = self.open(product.clouds, Content.CODES)
        elif not given_mask:
            self._assumptions.say(f"{product.name} has no cloud mask with it, so clouds are kept.")
        for band in (product.bands[key] for key in keys):
            raster = self.open(band.path)
            is_scaled = band.scaling and (scaling == NO_SCALING or product.scales_add)
            if band.scaling is None and scaling == NO_SCALING and raster.is_unscaled(1):
                self._assumptions.say(
                    f"The scaling of {product.name} is unknown, so its values stay as they are stored."
                )
            raster.declare(band.nodata, band.scaling if is_scaled else None)
            source: BandSource = raster
            if clouds:
                source = self._without_clouds(raster, clouds)
                self.masked_products.setdefault(product.name, source)
            yield BandGroup(raster, source, [band.name], [band.units], scaling, is_of_product=True)

    def _without_clouds(self, raster: Raster, clouds: Raster) -> Masked:
        is_cloud = cloud_test(clouds, self._settings.scl_classes)
        on_grid = aligned(clouds, raster.grid, clouds.name, method=Resampling.nearest)
        return Masked(raster, lambda window: is_cloud(on_grid.read(window)[0]))

    def _file_groups(self, path: str, scaling: tuple[float, float]) -> Iterator[BandGroup]:
        """Yield the bands of an ordinary raster, or of each of the VARIABLES in a file."""
        variables, inputs = self._settings.variables, self._settings.inputs
        is_marked = any(inputs[number - 1] == path for number in self._settings.categorical or ())
        for source in variables_of(path, variables) if variables else [path]:
            raster = self.open(source)
            if self._settings.bands and raster.dataset.count > 1:
                raster.select(self._settings.bands)
            stem = raster.dataset.tags(1).get("NETCDF_VARNAME") or band_name(source)
            is_single = len(raster.data_bands) <= 1 and raster.count == 1
            fallbacks = [stem] if is_single else [f"{stem}_{band}" for band in raster.bands]
            names = [
                landsat.band_name(file_name(source), name or fallback)
                for name, fallback in zip(raster.names, fallbacks, strict=True)
            ]
            is_flags = bool(re.search(r"(?i)QA.?PIXEL|Fmask|(?<![a-z])SCL\b|_SCL_", stem))
            coded = [
                position
                for position, band in enumerate(raster.bands)
                if is_marked or is_flags or holds_classes(raster.dataset, band)
            ]
            yield BandGroup(raster, raster, names, raster.units, scaling, coded)

    def _export_group(self, paths: Sequence[str], scaling: tuple[float, float]) -> BandGroup:
        """Return the pieces of one Earth Engine export, joined into one image."""
        first, *others = [group for path in paths for group in self._file_groups(path, scaling)]
        for other in others:
            if not Mosaic.fits(first.source, other.source):
                raise Refusal(
                    f"{other.raster.name} and {first.raster.name} are named as pieces of one export, "
                    "but differ in their bands or pixels; give the pieces of one export."
                )
        if others:
            self._assumptions.say(
                f"{first.raster.name} is joined with {len(others)} more of its export."
            )
        return replace(first, source=Mosaic([group.source for group in (first, *others)]))

    def _drop_shared_borders(self) -> None:
        """Treat spectral bands that are separate files on one grid as an image, with one border."""
        if self._assumptions.nodata:
            return
        bands = [
            index
            for index, group in enumerate(self.groups)
            if group.source is group.raster
            and group.raster.count == 1
            and _SPECTRAL_BAND.search(group.names[0].replace("_", " "))
        ]
        while bands:
            grid = self.groups[bands[0]].raster.grid
            image = [
                index for index in bands if not grid.difference(self.groups[index].raster.grid)
            ]
            bands = [index for index in bands if index not in image]
            if len(image) > 1:
                border = _border_of([self.groups[index].raster for index in image])
                for index in image:
                    group = self.groups[index]
                    self.groups[index] = replace(group, source=_WithoutBorder(group.raster, border))


def _border_of(rasters: Sequence[Raster]) -> ZeroBorder:
    def read(window: Window) -> Floats:
        return np.concatenate([raster.read(window) for raster in rasters])

    name = f"{rasters[0].name} and the bands beside it"
    return ZeroBorder(read, rasters[0].grid, name, all(raster.is_unscaled(1) for raster in rasters))


def covered_window(source: Grid, name: str, grid: Grid) -> Window:
    """Return the part of the stack's grid that a raster covers. Messages call the raster `name`."""
    if bool(source.crs) != bool(grid.crs) and source.transform != grid.transform:
        raise Refusal(f"Only one of {name} and the stack's grid has a CRS; assign the missing one.")
    if source.transform.is_identity:
        return grid.window
    # A map of the world may not fit into the grid's CRS, so the grid is also looked for in the map.
    extent, needed = source.window_in(grid, source.window), grid.window_in(source, grid.window)
    is_inside = needed and overlap(needed, source.window) == needed
    if is_inside or (source.circles_the_earth and needed and overlap(needed, source.window)):
        return grid.window
    if not (covered := extent and overlap(extent, grid.window)):
        raise Refusal(f"{name} lies outside the stack's grid; check its CRS.")
    return covered


def finest(groups: Sequence[BandGroup]) -> BandGroup:
    """Return the group with the smallest pixels, or the first of those that are nearly equal."""

    def coarseness(group: BandGroup) -> float:
        sides = true_pixel_size(group.source.grid)
        return round(math.log(max(sides or [_UNKNOWN_PIXEL_SIDE])), 2)

    return min(groups, key=coarseness)
