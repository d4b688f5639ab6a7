"""The layers that describe an ensemble's prediction, which `predict` and `merge` both write."""

from __future__ import annotations

from dataclasses import dataclass

from .job import parameter
from .kinds import Flag, RasterDestination
from .nodata import TakesNodata
from .roles import ROLES


@dataclass(frozen=True)
class WritesRasters(TakesNodata):
    """A job that writes rasters."""

    cog: bool = parameter(
        Flag(),
        "Cloud-optimised GeoTIFF",
        "Write cloud-optimised GeoTIFFs, with overviews, for serving over the web.",
        default=False,
        advanced=True,
    )

    def layer_paths(self) -> dict[str, str]:
        """Return the path of each output layer that was asked for, by the name of its role."""
        return {role: getattr(self, role) for role in ROLES if getattr(self, role, None)}


@dataclass(frozen=True)
class EnsembleLayers(WritesRasters):
    """A job that writes an ensemble's mean, and any of the layers of its uncertainty."""

    mean: str = parameter(
        RasterDestination(),
        "Mean",
        "This is the map itself. Each pixel is the average of the members' means.",
        required=True,
    )
    variance: str | None = parameter(
        RasterDestination(),
        "Total variance",
        "The total variance is the aleatoric variance plus the epistemic variance. Its units are "
        "the square of the map's units.",
        suggested=True,
    )
    sd: str | None = parameter(
        RasterDestination(),
        "Standard deviation",
        "This is the error bar, in the map's units. It is the square root of the total variance.",
    )
    aleatoric: str | None = parameter(
        RasterDestination(),
        "Aleatoric variance",
        "This is the average of the members' variances. It is the uncertainty that remains because "
        "the predictors cannot explain everything.",
    )
    epistemic: str | None = parameter(
        RasterDestination(),
        "Epistemic variance",
        "This is the variance of the members' means. It is the uncertainty that more labels could "
        "reduce.",
    )
