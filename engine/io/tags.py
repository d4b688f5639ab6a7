"""The tags that say what a layer of results is, and which scene and ensemble it comes from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...jobs.errors import Refusal
from ...models.format.card import MapClass
from .rasters.class_writing import ClassWriter
from .rasters.grid import Grid
from .rasters.reading import Raster
from .rasters.writing import RasterWriter

FORMAT = 1
"""The version of the tags' format. A raster with another version is refused."""

SCENE_FIELDS = ("scene_hash", "scene_id")
"""The fields of `Tags` that identify a scene. The first is the more reliable one."""


@dataclass(frozen=True)
class Tags:
    """TerraSigma's tags in a raster. Each field is stored as `TERRASIGMA_<FIELD>`."""

    role: str | None = None
    """What the layer holds, such as the mean or the variance."""
    scene: str | None = None
    """The file name of the predictors."""
    scene_id: str | None = None
    """A fingerprint of the predictors' first band."""
    scene_hash: str | None = None
    """A fingerprint of all the predictors' bands. Layers from release 0.2.0 lack it."""
    members: str | None = None
    """The number of members that the layer comes from."""
    errors: str | None = None
    """How the errors are correlated, as in a model's card."""
    label_hashes: str | None = None
    """The hashes of the training labels, with spaces between them."""
    training: str | None = None
    """How the first model came about, as in its card."""
    unlike_share: str | None = None
    """The share of the scene's samples that is ground unlike any label."""
    before: str | None = None
    """For a map of change, the file name of the earlier predictors. `scene` has the later ones."""

    @classmethod
    def of(cls, raster: Raster) -> Tags:
        """Read a raster's tags. A field is None if the raster does not have that tag."""
        tags = raster.dataset.tags()
        if tags.get("TERRASIGMA_FORMAT", str(FORMAT)) != str(FORMAT):
            raise Refusal(f"{raster.name} was written by a newer TerraSigma; update this one.")
        return cls(*(tags.get(f"TERRASIGMA_{field.upper()}") for field in vars(cls())))

    def encode(self) -> dict[str, str]:
        """Return the tags as they are stored in a file. Empty fields are left out."""
        fields = {"format": str(FORMAT), **vars(self)}
        return {f"TERRASIGMA_{field.upper()}": value for field, value in fields.items() if value}


def check_alike(lists: Mapping[str, tuple[Sequence[Raster], Sequence[str]]]) -> None:
    """Refuse rasters that have the wrong role, or that differ in their grid or their scene.

    `lists` maps a parameter's id to the rasters given for it, and the roles that it accepts.
    """
    inputs = [
        (parameter, raster, roles)
        for parameter, (rasters, roles) in lists.items()
        for raster in rasters
    ]
    _, first, _ = inputs[0]
    first_with_tag: dict[str, tuple[str, Tags]] = {}
    for parameter, raster, roles in inputs:
        tags = Tags.of(raster)
        if tags.role and tags.role not in roles:
            raise Refusal(
                f"{raster.name} is in {parameter}, but it is the {tags.role} layer of a "
                f"prediction; give the {roles[0]} layer there."
            )
        if difference := first.grid.difference(raster.grid):
            raise Refusal(
                f"{raster.name} differs from {first.name} in {difference}; give layers on one grid."
            )
        for field in SCENE_FIELDS:
            if not getattr(tags, field):
                continue
            other_name, other_tags = first_with_tag.setdefault(field, (raster.name, tags))
            if getattr(tags, field) != getattr(other_tags, field):
                raise Refusal(
                    f"{raster.name} and {other_name} were predicted from different scenes "
                    f"({tags.scene} and {other_tags.scene}); give the layers of one scene."
                )


@dataclass(frozen=True)
class Layer:
    """The description of an output raster: its role, and each band's name, unit and tags."""

    role: str
    names: Sequence[str]
    units: Sequence[str | None]
    band_tags: Sequence[Mapping[str, str]] = ()
    classes: Sequence[MapClass] = ()
    """The classes whose codes the layer holds, if it is a class map."""

    def open(self, path: Path, grid: Grid, tags: Tags, cog: bool) -> RasterWriter:
        """Create the layer's file, and return its writer."""
        encoded = replace(tags, role=self.role).encode()
        if self.classes:
            return ClassWriter(path, grid, self.names[0], self.classes, encoded, cog)
        return RasterWriter(path, grid, self.names, self.units, encoded, cog, self.band_tags)
