"""A Sentinel-2 L2A product as downloaded. GDAL reports neither its offset nor its nodata value."""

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
"""In the order of the product's `band_id`."""

_IMAGE = re.compile(r"_(B\d[\dA]|SCL)_(\d+)m(?:\.jp2)?$")


@dataclass(frozen=True)
class Product:
    name: str
    file: str
    """The ZIP or the metadata file."""
    images: dict[str, str]
    """The finest image of each band and of `SCL`, as GDAL opens it."""
    offsets: dict[str, float]
    quantification: float
    """Reflectance is (value + offset) / quantification, and a value of 0 is nodata."""
    bands: Sequence[str]
    """The bands that the source stands for."""


def band_key(name: str) -> str:
    """`B2`, `b02` and GDAL's "B2, central wavelength 490 nm" are all `B02`."""
    return re.sub(r"^B(\d)$", r"B0\1", name.partition(",")[0].strip().upper())


def _locate(path: str) -> tuple[str, str, bytes] | None:
    """The file to guard, the product's root as GDAL names it, and its metadata."""
    archive = re.match(r"(?:/vsizip/)?(.*\.zip)(?:/|$)", path, re.IGNORECASE)
    if archive and zipfile.is_zipfile(archive[1]):
        with zipfile.ZipFile(archive[1]) as zipped:
            for name in zipped.namelist():
                if name.rpartition("/")[2] == METADATA:
                    root = f"/vsizip/{Path(archive[1]).absolute()}/{name.removesuffix(METADATA)}"
                    return archive[1], root, zipped.read(name)
        return None
    place = Path(path).absolute()
    folders = (
        place.parents[:5]
        if _IMAGE.search(path)
        else [place.parent if place.name == METADATA else place]
    )
    for file in (folder / METADATA for folder in folders):
        if file.is_file():
            return str(file), f"{file.parent}/", file.read_bytes()
    return None


def open_product(source: str) -> Product | None:
    """The product that a source is or belongs to, if any. It may be one of GDAL's subdatasets."""
    subdataset = re.fullmatch(r"SENTINEL2_L2A:(.*):(\d+)m:EPSG_\d+", source)
    path = subdataset[1] if subdataset else source
    single = _IMAGE.search(path)
    if (path.endswith(".jp2") and not single) or (single and single[1] == "SCL"):
        return None
    try:
        if (found := _locate(path)) is None:
            return None
        file, root, text = found
        tree = ElementTree.fromstring(text)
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
    matches = [(int(m[2]), m[1], name) for name in listed if (m := _IMAGE.search(name))]
    finest = {band: (metres, name) for metres, band, name in sorted(matches, reverse=True)}
    images = {band: f"{root}{name}.jp2" for band, (_, name) in finest.items()}
    bands = [band for band in BANDS if band in images]
    if single:
        bands, images[single[1]] = [single[1]], path
    elif subdataset:
        bands = [band for band in bands if finest[band][0] == int(subdataset[2])]
    return Product(Path(root).name, file, images, offsets, quantification, bands)
