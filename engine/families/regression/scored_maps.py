"""Read a scene's mean, the layers of its uncertainty and its baselines, window by window."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from ....jobs import roles
from ....jobs.errors import Refusal
from ...data.labels.truth import Truth
from ...data.scored_files import SceneFiles, gather
from ...data.targets import band_targets, check_units, select_like_mean
from ...io.rasters.reading import Raster
from ...io.rasters.resampling import aligned
from ...io.tags import check_alike
from ...statistics.scores.scorer import Forecast
from ...support.arrays import Floats, Integers
from .scored_bands import distribution_bands, positions_in_mean, select_in_baseline

_MEAN, _VARIANCE = roles.MEAN.name, roles.VARIANCE.name
_QUANTILES, _EXCEEDANCE = roles.QUANTILES.name, roles.EXCEEDANCE.name

_PARAMETERS = {_VARIANCE: "VARIANCES", _QUANTILES: "QUANTILES", _EXCEEDANCE: "EXCEEDANCE"}
"""The id of the job's parameter that gives the layers of each role."""

_VALID_VALUES = (
    (_VARIANCE, "variance", 0, np.inf),
    (_EXCEEDANCE, "probability from 0 to 1", -1e-5, 1 + 1e-5),
)
"""For each role that is checked: what a message calls its values, and their lowest and highest."""


@dataclass(frozen=True)
class ScoredLayers:
    """The layers to score, for all scenes. `jobs/evaluate.py` explains each setting."""

    means: Sequence[str]
    variances: Sequence[str]
    quantiles: Sequence[str]
    exceedance: Sequence[str]
    baselines: Sequence[str]
    quantile_levels: Sequence[float]
    thresholds: Sequence[float]

    def by_scene(self) -> list[SceneFiles]:
        others = {role: (name, getattr(self, name.lower())) for role, name in _PARAMETERS.items()}
        return gather(self.means, others, self.baselines)


class SceneMaps:
    """The open rasters of one scene. The baselines are read on the grid of the mean."""

    def __init__(
        self, files: SceneFiles, layers: ScoredLayers, truth: Truth, stack: ExitStack
    ) -> None:
        """Open and check the files, and find the targets of `truth` in them. `stack` closes them."""
        self.mean = stack.enter_context(Raster(files.main.path))
        self._others = {
            role: stack.enter_context(Raster(path)) for role, path in files.others.items()
        }
        by_parameter = {
            _PARAMETERS[role]: ([raster], [role]) for role, raster in self._others.items()
        }
        check_alike({"MEANS": ([self.mean], [_MEAN]), **by_parameter})
        baselines = [stack.enter_context(Raster(baseline.path)) for baseline in files.baselines]
        rasters = [self.mean, *self._others.values(), *baselines]
        self.files = [file for raster in rasters for file in raster.files]

        variance = self._others.get(_VARIANCE)
        positions = positions_in_mean(self.mean, truth, variance.count if variance else None)
        if variance:
            select_like_mean(variance, self.mean, positions)
        self.levels = self._bands_of(_QUANTILES, layers.quantile_levels, positions)
        """For each target, the index of the band of each quantile level."""
        self.thresholds = self._bands_of(_EXCEEDANCE, layers.thresholds, positions)
        """For each target, the index of the band of each threshold."""
        self.mean.select([self.mean.bands[position] for position in positions])
        check_units(self.mean.name, band_targets(self.mean), "the labels", truth.targets)
        for raster in baselines:
            select_in_baseline(raster, self.mean, truth)
        self._baselines = [aligned(raster, self.mean.grid, raster.name) for raster in baselines]
        self.bands = sum(raster.count for raster in rasters)
        """The number of bands that are read, in all rasters together."""

    def _bands_of(
        self, role: str, given: Sequence[float], positions: Sequence[int]
    ) -> list[dict[float, int]]:
        """Return the band indices of the layer with this role. They are empty without the layer."""
        if role not in self._others:
            return [{} for _ in positions]
        return distribution_bands(self._others[role], role, given, self.mean, positions)

    def read(self, window: Window) -> tuple[list[Floats], dict[str, Floats]]:
        """Return the means of the map and of each baseline, and the map's other layers by role."""
        others = {role: raster.read(window) for role, raster in self._others.items()}
        for role, noun, low, high in _VALID_VALUES:
            if role in others and ((others[role] < low) | (others[role] > high)).any():
                raise Refusal(
                    f"{self._others[role].name} has values that no {noun} can have. Check that "
                    "the layers are not swapped, and that their nodata values are set correctly."
                )
        return [source.read(window) for source in (self.mean, *self._baselines)], others

    def planes(
        self, means: Sequence[Floats], others: dict[str, Floats], target: int
    ) -> list[Floats]:
        """Return all the bands of one target from the result of `read`, as 2-D arrays.

        The means come first, then the variance, the quantiles and the probabilities.
        """
        planes = [mean[target] for mean in means]
        if _VARIANCE in others:
            planes.append(others[_VARIANCE][target])
        planes += [others[_QUANTILES][band] for band in self.levels[target].values()]
        planes += [others[_EXCEEDANCE][band] for band in self.thresholds[target].values()]
        return planes

    def forecasts(self, values: Floats, target: int) -> list[Forecast]:
        """Return the forecast of the map, followed by the forecast of each baseline.

        `values` holds the values of the `planes` at some pixels, with the shape (plane, pixel).
        """
        has_variance = _VARIANCE in self._others
        level_count = len(self.levels[target])
        ends: Integers = np.cumsum([1 + len(self._baselines), int(has_variance), level_count])
        means, variance, quantiles, probabilities = np.split(values, ends)
        of_map = Forecast(
            means[0],
            variance[0] if has_variance else None,
            quantiles if level_count else None,
            dict(zip(self.thresholds[target], probabilities.clip(0, 1), strict=True)),
        )
        return [of_map, *(Forecast(mean) for mean in means[1:])]
