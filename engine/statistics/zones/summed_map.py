"""The layers that are summed over zones: a mean with its variance, or a probability."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial

import numpy as np
from rasterio.windows import Window

from ....jobs import roles
from ....jobs.errors import Refusal
from ...data.densities import area_per_value, total_units
from ...data.targets import band_targets, select_like_mean
from ...io.rasters.ground import Ground
from ...io.rasters.reading import Raster
from ...io.rasters.sources import read_around
from ...io.tags import Tags, check_alike
from ...support.arrays import Floats
from ...support.names import counted

_PROBABILITY_ROLES = [role.name for role in roles.ROLES.values() if role.shows == "probability"]

_STRIP_HEIGHT = 256


class SummedMap:
    """The open layers. The total of a probability is the area on which its event holds."""

    def __init__(
        self,
        mean: str,
        variance: str | None,
        applicability: str | None,
        band: int,
        per: str | None,
        stack: ExitStack,
    ) -> None:
        """The arguments are those of `zonal`. `stack` closes the files."""
        self.mean = stack.enter_context(Raster(mean))
        self.variance, self.applicability = (
            stack.enter_context(Raster(path)) if path else None
            for path in (variance, applicability)
        )
        self.tags = Tags.of(self.mean)
        self.is_probability = per == "probability" or self.tags.role in _PROBABILITY_ROLES
        self._check(band)
        self.grid, self.ground = self.mean.grid, Ground(self.mean.grid)
        self.targets = band_targets(self.mean)
        self.target = band - 1
        """The position of the summed target in the list of its layer's error correlations."""
        if self.variance:
            [self.target] = select_like_mean(self.variance, self.mean, [band - 1])
        elif (number := self.mean.dataset.tags(band).get("TARGET", "")).isdecimal():
            self.target = int(number) - 1
        self.mean.select([self.mean.bands[band - 1]])
        self.units, self.per = self.mean.units[0], None
        if self.is_probability:
            has_area = self.grid.pixel_size is not None
            self.per, self.total_units = ("hectare", "ha") if has_area else ("pixel", "pixels")
        else:
            self.per = area_per_value(per, self.mean)
            self.total_units = total_units(self.units, self.per) or ""
        self.rasters = [own for own in (self.mean, self.variance, self.applicability) if own]
        for raster in self.rasters:
            raster.hold_rows(_STRIP_HEIGHT)

    def _check(self, band: int) -> None:
        layers = {
            "MEAN": ([self.mean], _PROBABILITY_ROLES if self.is_probability else [roles.MEAN.name])
        }
        if self.variance:
            layers["VARIANCE"] = [self.variance], [roles.VARIANCE.name]
        if self.applicability:
            layers["APPLICABILITY"] = [self.applicability], [roles.APPLICABILITY.name]
        check_alike(layers)
        if self.is_probability and self.variance:
            raise Refusal(
                f"{self.mean.name} holds probabilities, which need no VARIANCE; leave that empty."
            )
        if not (self.is_probability or self.variance):
            raise Refusal(
                f"Give the total variance of {self.mean.name} as VARIANCE. If it holds probabilities "
                "from 0 to 1, set PER to probability instead."
            )
        if band > self.mean.count:
            raise Refusal(
                f"{self.mean.name} has {counted(self.mean.count, 'band')}, so BAND cannot be {band}."
            )

    def read(self, raster: Raster, window: Window) -> Floats:
        values: Floats = read_around(raster.grid, partial(raster.read, dtype=float), window)[0]
        return values

    def moments(self, window: Window) -> tuple[Floats, Floats]:
        """Return the means and the variances in a window."""
        means = self.read(self.mean, window)
        if self.variance is None:
            if (np.abs(means - 0.5) > 0.5001).any():
                raise Refusal(
                    f"{self.mean.name} has values outside 0 to 1, so they are no probabilities."
                )
            return means, (means * (1 - means)).clip(0)
        variances = self.read(self.variance, window)
        if (variances < 0).any():
            raise Refusal(
                f"{self.variance.name} has negative values, so it cannot be a variance. "
                "Check that MEAN and VARIANCE are not swapped."
            )
        return means, variances
