"""Read the metadata of a Sentinel-2 L1C or L2A product.

GDAL opens the product's images, but reports neither their offset nor their nodata value.
"""

from __future__ import annotations

import os
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from defusedxml import DefusedXmlException, ElementTree

from ....jobs.errors import Refusal
from .product import Product, ProductBand

_METADATA = ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml")

_BANDS = ("B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11", "B12")
"""The names of the bands, in the order of `band_id` in the metadata."""

_IMAGE_NAME = re.compile(
    r"(?:^|_)(?P<band>B0[1-9]|B1[012]|B8A|SCL)(?:_(?P<metres>\d+)m)?\.(?:jp2|tiff?)$", re.IGNORECASE
)
"""Matches the end of an image's name, such as `_B02_10m.jp2`. SCL is the scene classification."""

_TIME = re.compile(r"\d{8}T\d{6}")

_OWN_NAME = re.compile(r"T\d\d[A-Z]{3}_\d{8}T\d{6}_|S2[A-D]_")
"""Matches a file name that is Sentinel-2's even where no metadata says so."""

_RESOLUTIONS = dict.fromkeys(("B02", "B03", "B04", "B08"), 10) | {"B01": 60, "B09": 60, "B10": 60}
"""The resolution, in metres, at which each band is recorded, if that is not 20."""

_NODATA = 0


class _Metadata(NamedTuple):
    file: str
    """The ZIP file, or the metadata file if the product is a folder."""
    root: str
    """GDAL's path to the product's folder."""
    xml: bytes


def _find_metadata(path: str, is_image: bool) -> _Metadata | None:
    """Find the metadata of the product that a path belongs to, or return None if there is none."""
    archive = re.match(r"(?:/vsizip/)?(.*\.zip)(?:/|$)", path, re.IGNORECASE)
    if archive and zipfile.is_zipfile(archive[1]):
        with zipfile.ZipFile(archive[1]) as zipped:
            for name in zipped.namelist():
                if name.rpartition("/")[2] in _METADATA:
                    root = f"/vsizip/{Path(archive[1]).absolute()}/{name[: name.rfind('/') + 1]}"
                    return _Metadata(archive[1], root, zipped.read(name))
        return None
    absolute = Path(path).absolute()
    if is_image:
        folders = list(absolute.parents[:5])  # An image lies five levels deep in the product.
    elif absolute.name in _METADATA:
        folders = [absolute.parent]
    else:
        folders = [absolute]
    for file in (folder / name for folder in folders for name in _METADATA):
        if file.is_file():
            return _Metadata(str(file), f"{file.parent}/", file.read_bytes())
    return None


def _scalings(tree: Any) -> dict[str, tuple[float, float]]:
    """Return each band's scale and offset. Reflectance is (value + offset) / quantification."""
    stated = tree.findtext(".//BOA_QUANTIFICATION_VALUE") or tree.findtext(
        ".//QUANTIFICATION_VALUE"
    )
    quantification = float(stated or tree.findtext(".//L2A_BOA_QUANTIFICATION_VALUE") or "")
    offsets = {
        _BANDS[int(entry.attrib["band_id"])]: float(entry.text or "")
        for tag in ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET")
        for entry in tree.iter(tag)
    }
    return {band: (1 / quantification, offsets.get(band, 0) / quantification) for band in _BANDS}


def _finest_images(paths: list[str]) -> dict[str, tuple[int, str]]:
    """Return the resolution and the path of each band's finest image among these files."""
    images = [
        (int(match["metres"] or 0), match["band"].upper(), path)
        for path in paths
        if (match := _IMAGE_NAME.search(os.path.basename(path)))
    ]
    # The finest image of a band comes last, and so replaces the coarser ones.
    return {band: (metres, path) for metres, band, path in sorted(images, reverse=True)}


def _is_of_time(path: str, times: set[str]) -> bool:
    """Return False if the file's name shows that it was taken at none of these times."""
    own = set(_TIME.findall(os.path.basename(path)))
    return not own or not times or bool(own & times)


def _image_files(metadata: _Metadata, listed: list[str], beside: str, times: set[str]) -> list[str]:
    """Return the images that the metadata lists or, if none is there, those in a folder."""
    paths = [f"{metadata.root}{name}.jp2" for name in listed]
    if metadata.root.startswith("/vsizip/") or any(map(os.path.exists, paths)):
        return [path for path in paths if path.startswith("/vsizip/") or os.path.exists(path)]
    return [str(file) for file in Path(beside).iterdir() if _is_of_time(file.name, times)]


def _single_band(path: str, band: str) -> Product | None:
    """Return an image that has no metadata. Its nodata value is known, but not its offset."""
    name = os.path.basename(path)
    if not _OWN_NAME.search(name):
        return None
    return Product(name, [], {band: ProductBand(band, path, _NODATA, None)}, [band], None)


def open_product(source: str) -> Product | None:
    """Return the Sentinel-2 product that a source belongs to, or None if there is none.

    The source may be the product's ZIP file, its folder, its metadata file, one of GDAL's
    subdatasets, or the image of one band, also as a GeoTIFF beside the metadata.
    """
    subdataset = re.fullmatch(r"SENTINEL2_L\w\w:(?P<path>.*):(?P<metres>\d+)m:EPSG_\d+", source)
    path = subdataset["path"] if subdataset else source
    image = _IMAGE_NAME.search(os.path.basename(path))
    own_band = image["band"].upper() if image else None
    if own_band == "SCL" or (not image and path.lower().endswith((".jp2", ".tif", ".tiff"))):
        return None
    try:
        if (metadata := _find_metadata(path, bool(image))) is None:
            return _single_band(path, own_band) if own_band else None
        tree = ElementTree.fromstring(metadata.xml)
        scalings = _scalings(tree)
    except (
        ElementTree.ParseError,
        DefusedXmlException,
        zipfile.BadZipFile,
        ArithmeticError,
        LookupError,
        ValueError,
    ) as error:
        raise Refusal(
            f"The metadata of {path} is damaged ({error}); download the product again."
        ) from error
    listed = [entry.text or "" for entry in tree.iter("IMAGE_FILE")]
    times = set(_TIME.findall(" ".join(listed)))
    if own_band and not _is_of_time(path, times):
        raise Refusal(
            f"{path} lies beside the metadata of another date, so its offset is unknown; put each "
            "product's images and metadata into a folder of their own."
        )
    beside = str(Path(path).absolute().parent) if image else metadata.root
    times = times or set(_TIME.findall(os.path.basename(path)))
    finest = _finest_images(_image_files(metadata, listed, beside, times))
    images = {band: image_path for band, (_, image_path) in finest.items()}
    selected = [band for band in _BANDS if band in images]
    if own_band:
        selected, images[own_band] = [own_band], path
    elif subdataset:
        metres = int(subdataset["metres"])
        selected = [band for band in selected if _RESOLUTIONS.get(band, 20) == metres]
    if not selected:
        raise Refusal(f"{path} has no images of its bands; download the whole product again.")
    bands = {
        band: ProductBand(band, images[band], _NODATA, scalings[band])
        for band in _BANDS
        if band in images
    }
    clouds = images.get("SCL")
    is_whole_l2a = bool(clouds and clouds.endswith(".jp2"))
    return Product(Path(metadata.root).name, [metadata.file], bands, selected, clouds, is_whole_l2a)
