"""The layers that are scored: each scene's mean with what belongs to it, read by windows."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from ....jobs import roles
from ....jobs.errors import Refusal
from ...data.pairing import Located, pair
from ...io.rasters.reading import Raster
from ...io.rasters.resampling import aligned
from ...io.tags import Tags, check_alike
from ...statistics.scores.scorer import Forecast
from ...support.arrays import Floats, Integers

_MEAN, _VARIANCE = roles.MEAN.name, roles.VARIANCE.name
_QUANTILES, _EXCEEDANCE = roles.QUANTILES.name, roles.EXCEEDANCE.name
_PARAMETERS = {_VARIANCE: "VARIANCES", _QUANTILES: "QUANTILES", _EXCEEDANCE: "EXCEEDANCE"}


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


def _scene_id(path: str) -> str | None:
    with Raster(path) as raster:
        return Tags.of(raster).scene_id


def _one_each(means: Sequence[Located], paths: Sequence[str], what: str) -> list[str]:
    """In the order of the means, whatever the order in which they were given."""
    if len(means) == 1:
        return list(paths)
    ids, by_id = [_scene_id(mean.path) for mean in means], {_scene_id(p): p for p in paths}
    if None not in by_id and len(by_id) == len(ids) and set(ids) == set(by_id):
        return [by_id[key] for key in ids]
    found = []
    for mean, own in zip(means, pair(means, list(map(Located.of, paths)), what), strict=True):
        own = [raster for raster in own if not mean.grid.difference(raster.grid)]
        if len(own) != 1:
            raise Refusal(f"{len(own)} rasters in {what} fit {mean.name}; give one on its grid.")
        found.append(own[0].path)
    return found


@dataclass(frozen=True)
class SceneFiles:
    mean: Located
    others: dict[str, str]
    """By role."""
    baselines: list[Located]


def gather(layers: ScoredLayers) -> list[SceneFiles]:
    means = [Located.of(path) for path in layers.means]
    others = {
        role: _one_each(means, paths, name)
        for role, name in _PARAMETERS.items()
        if (paths := getattr(layers, name.lower()))
    }
    baselines = [Located.of(path) for path in layers.baselines]
    paired = (
        pair(means, baselines, "BASELINES")
        if len(means) > 1 and baselines
        else [baselines] * len(means)
    )
    for mean, own in zip(means, paired, strict=True):
        if len(own) != len(paired[0]) or (baselines and not own):
            raise Refusal(
                f"{mean.name} has {len(own)} rasters in BASELINES and {means[0].name} has "
                f"{len(paired[0])}; give each product for every scene."
            )
    return [
        SceneFiles(mean, {role: paths[i] for role, paths in others.items()}, paired[i])
        for i, mean in enumerate(means)
    ]


def product_name(rasters: Sequence[Located]) -> str:
    shared = os.path.commonprefix([raster.name for raster in rasters])
    return shared if len({r.name for r in rasters}) == 1 else f"{shared.rstrip('0123456789')}…"


def _bands(
    raster: Raster, role: str, given: Sequence[float], targets: int
) -> list[dict[float, int]]:
    """For each target, the band of each level or threshold, in rising order."""
    tags = [raster.dataset.tags(band) for band in raster.bands]
    found: list[dict[float, int]] = [{} for _ in range(targets)]
    band_tag = roles.ROLES[role].band_tag
    if all(band_tag in own for own in tags):
        for index, own in enumerate(tags):
            if (target := int(own.get("TARGET", 1))) <= targets:
                found[target - 1][round(float(own[band_tag]), 12)] = index
    elif len(given) * targets == raster.count:
        for index in range(raster.count):
            found[index // len(given)][round(given[index % len(given)], 12)] = index
    else:
        name = "QUANTILE_LEVELS" if role == _QUANTILES else "THRESHOLDS"
        raise Refusal(
            f"{raster.name} does not say what its {raster.count} bands are; give {name}, one for each."
        )
    return [dict(sorted(own.items())) for own in found]


class SceneMaps:
    def __init__(
        self, files: SceneFiles, layers: ScoredLayers, targets: int, stack: ExitStack
    ) -> None:
        self.mean = stack.enter_context(Raster(files.mean.path))
        self._others = {role: stack.enter_context(Raster(p)) for role, p in files.others.items()}
        lists = {_PARAMETERS[role]: ([raster], [role]) for role, raster in self._others.items()}
        check_alike({"MEANS": ([self.mean], [_MEAN]), **lists})
        baselines = [stack.enter_context(Raster(baseline.path)) for baseline in files.baselines]
        self.files = [f for r in (self.mean, *self._others.values(), *baselines) for f in r.files]
        for raster in filter(None, (self.mean, self._others.get(_VARIANCE), *baselines)):
            if raster.count < targets or (raster.count > targets and not Tags.of(raster).role):
                raise Refusal(
                    f"{raster.name} has {raster.count} bands and the labels have {targets}; "
                    "give one band for each target."
                )
            raster.select(raster.bands[:targets])
        self._baselines = [aligned(raster, self.mean.grid, raster.name) for raster in baselines]
        self.levels: list[dict[float, int]]
        self.thresholds: list[dict[float, int]]
        self.levels, self.thresholds = (
            _bands(self._others[role], role, given, targets)
            if role in self._others
            else [dict[float, int]()] * targets
            for role, given in (
                (_QUANTILES, layers.quantile_levels),
                (_EXCEEDANCE, layers.thresholds),
            )
        )
        self.bands = sum(source.count for source in (self.mean, *self._others.values(), *baselines))

    def read(self, window: Window) -> tuple[list[Floats], dict[str, Floats]]:
        """The means of the map and of each baseline, and the map's other layers."""
        others = {role: raster.read(window) for role, raster in self._others.items()}
        for role, low, high in ((_VARIANCE, 0, np.inf), (_EXCEEDANCE, -1e-5, 1 + 1e-5)):
            if role in others and ((others[role] < low) | (others[role] > high)).any():
                raise Refusal(
                    f"{self._others[role].name} has values that no "
                    f"{'variance' if role == _VARIANCE else 'probability from 0 to 1'} can have; "
                    "check that the layers are not swapped, and their nodata value."
                )
        return [source.read(window) for source in (self.mean, *self._baselines)], others

    def planes(
        self, means: Sequence[Floats], others: dict[str, Floats], target: int
    ) -> list[Floats]:
        """Every map of one target: the means, the variance, the quantiles, the probabilities."""
        planes = [mean[target] for mean in means]
        planes += [others[_VARIANCE][target]] if _VARIANCE in others else []
        planes += [others[_QUANTILES][band] for band in self.levels[target].values()]
        return planes + [others[_EXCEEDANCE][band] for band in self.thresholds[target].values()]

    def forecasts(self, values: Floats, target: int) -> list[Forecast]:
        """The map's and each baseline's, from the `planes` at some samples."""
        levels, thresholds = len(self.levels[target]), self.thresholds[target]
        ends: Integers = np.cumsum([1 + len(self._baselines), _VARIANCE in self._others, levels])
        means, variance, quantiles, probabilities = np.split(values, ends)
        own = Forecast(
            means[0],
            variance[0] if len(variance) else None,
            quantiles if levels else None,
            dict(zip(thresholds, probabilities.clip(0, 1), strict=True)),
        )
        return [own, *map(Forecast, means[1:])]
