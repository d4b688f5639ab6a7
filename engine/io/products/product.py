"""What is known about a downloaded product, whichever satellite it comes from."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ProductBand:
    """One band's image, and what that file does not say about itself."""

    name: str
    """What the band is called in a stack."""
    path: str
    nodata: float
    scaling: tuple[float, float] | None
    """The scale and the offset that give real values, or None if they are unknown."""
    units: str | None = None


@dataclass(frozen=True)
class Product:
    """The images of a product that could be found."""

    name: str
    files: Sequence[str]
    """The files that the product is read from, besides its images."""
    bands: Mapping[str, ProductBand]
    """All its bands, by their `band_key`."""
    selected: Sequence[str]
    """The keys of the bands that the source names: all, those of one resolution, or one."""
    clouds: str | None
    """The path of the image that classifies its clouds, if there is one."""
    scales_add: bool = False
    """Whether SCALES and OFFSETS apply after the product's own scaling, and not in its place."""


def band_key(name: str) -> str:
    """Return a band's standard name: `B02` for `B2`, `SR_B2` and "B2, central wavelength 490 nm"."""
    short = re.sub(r"^(SR|ST|OLI|TM)_", "", name.partition(",")[0].strip().upper())
    return re.sub(r"^B(\d)$", r"B0\1", short)
