"""Write a class map: small whole numbers, with names, a colour table and overviews by majority."""

from __future__ import annotations

import errno
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
from rasterio._err import CPLE_BaseError
from rasterio.enums import Resampling
from rasterio.errors import OverviewCreationError

from ....jobs.tags import CLASSES_TAG
from ....models.format import card as cards
from ....models.format.card import MapClass
from ...support.arrays import Floats
from .grid import Grid
from .tiffs import compressed
from .writing import RasterWriter, add_overviews


class ClassWriter(RasterWriter):
    """A writer of one band of class codes. It takes them as floats, with NaN for nodata."""

    _overview_resampling = Resampling.mode

    def __init__(
        self,
        path: Path,
        grid: Grid,
        name: str,
        classes: Sequence[MapClass],
        tags: Mapping[str, str],
        cog: bool,
    ) -> None:
        self._classes = classes
        self._dtype = "uint8" if max(own.code for own in classes) < 255 else "uint16"
        self._nodata = np.iinfo(self._dtype).max
        self._is_cog = cog
        super().__init__(
            path, grid, [name], [None], {**tags, CLASSES_TAG: cards.encode(classes)}, cog
        )

    def _describe(self, dataset: Any) -> None:
        colours = {
            own.code: (*bytes.fromhex((own.colour or "#000000")[1:]), 255) for own in self._classes
        }
        dataset.write_colormap(1, colours)

    def _compressed(self, values: Floats) -> bytes:
        return compressed(np.fmin(values, self._nodata).astype(self._dtype))

    def __exit__(self, failure: object, *details: object) -> None:
        super().__exit__(failure, *details)
        if failure:
            return
        if not self._is_cog:
            try:
                add_overviews(self._path, self._overview_resampling)
            except (CPLE_BaseError, OverviewCreationError) as error:
                raise OSError(errno.EIO, str(error)) from error
        self._write_names()

    def _write_names(self) -> None:
        """Write the names where other programs look for them. A GeoTIFF itself has no such place."""
        names = {own.code: own.name for own in self._classes}
        root = Element("PAMDataset")
        categories = SubElement(SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
        for code in range(max(names) + 1):
            SubElement(categories, "Category").text = names.get(code, "")
        ElementTree(root).write(f"{self._path}.aux.xml", "utf-8", xml_declaration=False)
