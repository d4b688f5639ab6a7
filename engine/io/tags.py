"""The tags that say what a layer of results is, and which scene and ensemble it comes from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ...jobs.errors import Refusal
from .rasters.grid import Grid
from .rasters.reading import Raster
from .rasters.writing import RasterWriter

Writer = TypeVar("Writer", bound=RasterWriter)

FORMAT = 1


@dataclass(frozen=True)
class Tags:
    role: str | None = None
    scene: str | None = None
    """The file name of the predictors."""
    scene_id: str | None = None
    """Their fingerprint."""
    members: str | None = None
    errors: str | None = None
    """How the errors are correlated, as in a model's card."""

    @classmethod
    def of(cls, raster: Raster) -> Tags:
        tags = raster.dataset.tags()
        if tags.get("TERRASIGMA_FORMAT", str(FORMAT)) != str(FORMAT):
            raise Refusal(f"{raster.name} was written by a newer TerraSigma; update this one.")
        return cls(*(tags.get(f"TERRASIGMA_{field.upper()}") for field in vars(cls())))

    def encode(self) -> dict[str, str]:
        fields = {"format": str(FORMAT), **vars(self)}
        return {f"TERRASIGMA_{field.upper()}": value for field, value in fields.items() if value}


def check_alike(lists: Mapping[str, tuple[Sequence[Raster], Sequence[str]]]) -> None:
    """Refuse layers that are not of one scene, on one grid, and in one of their list's roles.

    `lists` holds each parameter's rasters and the roles that it takes.
    """
    every = [(name, r, roles) for name, (rasters, roles) in lists.items() for r in rasters]
    first, known = every[0][1], None
    for name, raster, roles in every:
        tags = Tags.of(raster)
        if tags.role and tags.role not in roles:
            raise Refusal(
                f"{raster.name} is in {name}, but it is the {tags.role} layer of a prediction; "
                f"give the {roles[0]} layer there."
            )
        if difference := first.grid.difference(raster.grid):
            raise Refusal(
                f"{raster.name} differs from {first.name} in {difference}; give layers on one grid."
            )
        if tags.scene_id:
            known = known or (raster.name, tags)
            if tags.scene_id != known[1].scene_id:
                raise Refusal(
                    f"{raster.name} and {known[0]} were predicted from different scenes "
                    f"({tags.scene} and {known[1].scene}); give the layers of one scene."
                )


@dataclass(frozen=True)
class Layer:
    role: str
    names: Sequence[str]
    units: Sequence[str | None]
    band_tags: Sequence[Mapping[str, str]] = ()

    def open(self, kind: type[Writer], path: Path, grid: Grid, tags: Tags, cog: bool) -> Writer:
        encoded = replace(tags, role=self.role).encode()
        writer = kind(path, grid, self.names, self.units, encoded, cog)
        for band, own in enumerate(self.band_tags, 1):
            writer.dataset.update_tags(band, **own)
        return writer
