"""Recognise Landsat Collection 2 and HLS products by the names of their files.

All products of one kind have the same scaling and fill value, so no metadata is read.
"""

from __future__ import annotations

import os
import re
import tarfile
from pathlib import Path

from ....jobs.errors import Refusal
from .product import Product, ProductBand, band_key

_PRODUCT = re.compile(
    r"L(?P<sensor>[COTE])0\d_(?P<level>L[12])[A-Z]{2}_\d{6}_\d{8}_\d{8}_02_[A-Z][A-Z\d]"
    r"|HLS\.(?P<harmonised>[LS]30)\.T\w{5}\.\d{7}T\d{6}\.v2\.\d",
    re.IGNORECASE,
)
"""Matches a product's id, with which the names of all its files begin."""

_LAYER = re.compile(
    r"[._](?:(?P<kind>S[RT])_)?(?P<layer>B\d[\dA]?|QA_PIXEL|Fmask)(?:_(?!VCID)\w+)?\.tiff?",
    re.IGNORECASE,
)
"""Matches the rest of an image's name. A clipped copy may have a further word at its end."""

_REFLECTANCE = (2.75e-5, -0.2)
_TEMPERATURE = (0.00341802, 149.0)
"""The scale and the offset of Landsat's surface temperature, in kelvin."""

_HLS_NODATA = -9999


def band_name(file_name: str, band: str) -> str:
    """Return a name such as OLI_B5 for a band of a Landsat file. Other files' bands keep theirs.

    B5 is near infrared on Landsat 8 and 9, short-wave infrared on Landsat 4 to 7, and the red edge
    on Sentinel-2. A model matches bands by name, so they must not share one.
    """
    landsat = re.match(r"(?i)L([COTE])0\d_|HLS\.L30\.", file_name)
    number = re.fullmatch(r"(?i)B0?(\d+)", band)
    if not (landsat and number):
        return band
    sensor = "TM" if (landsat[1] or "").upper() in ("T", "E") else "OLI"
    return f"{sensor}_B{number[1]}"


def _band(product: re.Match[str], layer: re.Match[str], path: str) -> ProductBand:
    band = layer["layer"].upper()
    name = band_name(product[0], band)
    if product["harmonised"]:
        if name in ("OLI_B10", "OLI_B11"):
            return ProductBand(name, path, _HLS_NODATA, (0.01, 0), "°C")
        return ProductBand(name, path, _HLS_NODATA, (1e-4, 0))
    if product["level"].upper() == "L1":  # Its scaling differs from scene to scene.
        return ProductBand(name, path, 0, None)
    if (layer["kind"] or "").upper() == "ST":
        return ProductBand(name, path, 0, _TEMPERATURE, "K")
    return ProductBand(name, path, 0, _REFLECTANCE)


def _files_near(path: Path) -> list[str]:
    """Return GDAL's paths to the files in a folder or a TAR file, or to those beside a file."""
    if path.is_file() and path.suffix.lower() == ".tar":
        try:
            with tarfile.open(path) as archive:
                names = [name.removeprefix("./") for name in archive.getnames()]
                return [f"/vsitar/{path.absolute()}/{name}" for name in names]
        except tarfile.TarError as error:
            raise Refusal(f"{path} is damaged ({error}); download the product again.") from error
    folder = path if path.is_dir() else path.parent
    return sorted(map(str, folder.iterdir())) if folder.is_dir() else []


def open_product(source: str) -> Product | None:
    """Return the Landsat or HLS product that a source belongs to, or None if there is none.

    The source may be the product's TAR file, its folder, its MTL file, or the image of one band.
    """
    path = Path(source)
    product = _PRODUCT.match(path.name)
    if not product and path.is_dir():
        inside = {m[0]: m for name in os.listdir(path) if (m := _PRODUCT.match(name))}
        if len(inside) > 1:
            raise Refusal(f"{source} holds {len(inside)} products; give the files of one of them.")
        product = next(iter(inside.values()), None)
    if not product:
        return None
    rest = path.name[product.end() :]
    is_whole = path.is_dir() or re.fullmatch(r"(?i)\.tar|_MTL\.\w+", rest)
    own_layer = _LAYER.fullmatch(rest)
    if not is_whole and not (own_layer and own_layer["layer"][0] in "Bb"):
        return None
    bands, clouds = {}, None
    # A file's own name comes last, and so replaces any copy of it.
    for file in [*reversed(_files_near(path)), source]:
        name = os.path.basename(file)
        if name.startswith(product[0]) and (layer := _LAYER.fullmatch(name[product.end() :])):
            if layer["layer"][0] in "Bb":
                bands[band_key(layer["layer"])] = _band(product, layer, file)
            else:
                clouds = file
    if not bands:
        raise Refusal(f"{source} has no images of its bands; download the whole product again.")
    selected = [band_key(own_layer["layer"])] if own_layer else sorted(bands, key=_band_order)
    return Product(product[0], [source], bands, selected, clouds)


def _band_order(key: str) -> float:
    return 8.5 if key == "B8A" else float(key[1:].rstrip("A"))
