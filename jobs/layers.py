"""The layers that describe an ensemble's prediction, which `predict` and `merge` both write."""

from __future__ import annotations

from dataclasses import dataclass

from .job import Job, parameter
from .kinds import Flag, RasterDestination
from .roles import ROLES


@dataclass(frozen=True)
class WritesRasters(Job):
    cog: bool = parameter(
        Flag(),
        "Cloud-optimised GeoTIFF",
        "Write cloud-optimised GeoTIFFs, with overviews, for serving over the web.",
        default=False,
        advanced=True,
    )


@dataclass(frozen=True)
class EnsembleLayers(WritesRasters):
    mean: str = parameter(
        RasterDestination(), "Mean", "The map: the average of the members' means.", required=True
    )
    variance: str | None = parameter(
        RasterDestination(),
        "Total variance",
        "Aleatoric plus epistemic variance, in the square of the map's units.",
        suggested=True,
    )
    sd: str | None = parameter(
        RasterDestination(),
        "Standard deviation",
        "The square root of the total variance: the error bar, in the map's units.",
    )
    aleatoric: str | None = parameter(
        RasterDestination(),
        "Aleatoric variance",
        "The average of the members' variances: what the predictors cannot tell.",
    )
    epistemic: str | None = parameter(
        RasterDestination(),
        "Epistemic variance",
        "The variance of the members' means: what more labels could teach.",
    )

    def layers(self) -> dict[str, str]:
        """The paths that were asked for, by role."""
        return {role: getattr(self, role) for role in ROLES if getattr(self, role, None)}
