"""Read the metadata of a Sentinel-2 L2A product, as a ZIP file or as a folder.

GDAL opens the product's images, but reports neither their offset nor their nodata value.
"""

from __future__ import annotations

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from defusedxml import DefusedXmlException, ElementTree

from ....jobs.errors import Refusal

METADATA = "MTD_MSIL2A.xml"
BANDS = ("B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11", "B12")
"""The names of the bands, in the order of `band_id` in the metadata."""

_IMAGE_NAME = re.compile(r"_(?P<band>B\d[\dA]|SCL)_(?P<metres>\d+)m(?:\.jp2)?$")
"""Matches the end of an image's name, such as `_B02_10m.jp2`. SCL is the scene classification."""


@dataclass(frozen=True)
class Product:
    """The images of a Sentinel-2 product, and the numbers that turn them into reflectance."""

    name: str
    file: str
    """The path of the ZIP file, or of the metadata file if the product is a folder."""
    images: dict[str, str]
    """GDAL's path to the image with the finest resolution, for each band and for `SCL`."""
    offsets: dict[str, float]
    quantification: float
    """Reflectance is (value + offset) / quantification, and a value of 0 is nodata."""
    bands: Sequence[str]
    """The bands that the source selects: all, those of one resolution, or that of one image."""


def band_key(name: str) -> str:
    """Return a band's standard name: `B02` for `B2`, `b02` and "B2, central wavelength 490 nm"."""
    return re.sub(r"^B(\d)$", r"B0\1", name.partition(",")[0].strip().upper())


def _find_metadata(path: str) -> tuple[str, str, bytes] | None:
    """Find the metadata of the product that a path belongs to, or return None if there is none.

    Return the ZIP or metadata file, GDAL's path to the product's folder, and the metadata's XML.
    """
    archive = re.match(r"(?:/vsizip/)?(.*\.zip)(?:/|$)", path, re.IGNORECASE)
    if archive and zipfile.is_zipfile(archive[1]):
        with zipfile.ZipFile(archive[1]) as zipped:
            for name in zipped.namelist():
                if name.rpartition("/")[2] == METADATA:
                    root = f"/vsizip/{Path(archive[1]).absolute()}/{name.removesuffix(METADATA)}"
                    return archive[1], root, zipped.read(name)
        return None
    absolute = Path(path).absolute()
    if _IMAGE_NAME.search(path):
        folders = list(absolute.parents[:5])  # An image lies five levels deep in the product.
    elif absolute.name == METADATA:
        folders = [absolute.parent]
    else:
        folders = [absolute]
    for file in (folder / METADATA for folder in folders):
        if file.is_file():
            return str(file), f"{file.parent}/", file.read_bytes()
    return None


def open_product(source: str) -> Product | None:
    """Return the Sentinel-2 product that a source belongs to, or None if there is none.

    The source may be the product's ZIP file, its folder, its metadata file, the image of one band,
    or one of GDAL's subdatasets.
    """
    subdataset = re.fullmatch(r"SENTINEL2_L2A:(?P<path>.*):(?P<metres>\d+)m:EPSG_\d+", source)
    path = subdataset["path"] if subdataset else source
    image = _IMAGE_NAME.search(path)
    if (path.endswith(".jp2") and not image) or (image and image["band"] == "SCL"):
        return None
    try:
        if (metadata := _find_metadata(path)) is None:
            return None
        file, root, xml = metadata
        tree = ElementTree.fromstring(xml)
        quantification = float(tree.findtext(".//BOA_QUANTIFICATION_VALUE") or "")
        offsets = {
            BANDS[int(entry.attrib["band_id"])]: float(entry.text or "")
            for entry in tree.iter("BOA_ADD_OFFSET")
        }
    except (
        ElementTree.ParseError,
        DefusedXmlException,
        zipfile.BadZipFile,
        LookupError,
        ValueError,
    ) as error:
        raise Refusal(
            f"The {METADATA} of {path} is damaged ({error}); download the product again."
        ) from error
    listed = [entry.text or "" for entry in tree.iter("IMAGE_FILE")]
    matches = [
        (int(match["metres"]), match["band"], name)
        for name in listed
        if (match := _IMAGE_NAME.search(name))
    ]
    # The finest image of a band comes last, and so replaces the coarser ones.
    finest = {band: (metres, name) for metres, band, name in sorted(matches, reverse=True)}
    images = {band: f"{root}{name}.jp2" for band, (_, name) in finest.items()}
    bands = [band for band in BANDS if band in images]
    if image:
        bands = [image["band"]]
        images[image["band"]] = path
    elif subdataset:
        bands = [band for band in bands if finest[band][0] == int(subdataset["metres"])]
    return Product(Path(root).name, file, images, offsets, quantification, bands)
