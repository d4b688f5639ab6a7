"""Find the bands of the scored layers that hold each of the labels' targets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ....jobs import roles
from ....jobs.errors import Refusal
from ....models.format.card import Target
from ...data.bands import comparable
from ...data.file_names import stem
from ...data.labels.subsets import Subset
from ...data.labels.truth import Truth
from ...data.targets import (
    band_targets,
    check_units,
    find_like_mean,
    find_targets,
    is_named,
    recognise,
    unmatched,
)
from ...io.rasters.reading import Raster
from ...io.tags import Tags


def labels_of_map(truth: Truth, mean_path: str) -> Truth:
    """Return the labels without those of their targets that the map does not show."""
    with Raster(mean_path) as mean:
        shown = band_targets(mean)
    if len(shown) >= len(truth.targets):
        return truth
    positions = find_targets(shown, truth.targets)
    if positions is None:
        raise unmatched(mean.name, shown, truth.name, truth.targets)
    return Subset(truth, positions)


def positions_in_mean(mean: Raster, truth: Truth, variance_count: int | None) -> list[int]:
    """Return the position of each of the labels' targets among the bands of a mean layer.

    TerraSigma's mean layers may have further bands, such as probabilities, after those that have a
    variance. Such a band is scored only if the labels name it. `variance_count` is the number of
    bands in the variance layer, if there is one.
    """
    offered, wanted = band_targets(mean), truth.targets
    main = offered
    if Tags.of(mean).role:
        unnamed = next((index for index, band in enumerate(offered) if is_named(band)), None)
        further = offered[variance_count or unnamed or len(offered) :]
        further_names = {comparable(band.name) for band in further} - {""}
        if not any(comparable(target.name) in further_names for target in wanted):
            main = offered[: len(offered) - len(further)]
    positions = find_targets(wanted, main) or find_targets(wanted, offered)
    if positions is None and len(wanted) == 1 and not is_named(wanted[0]):
        positions = find_targets([Target(stem(truth.name))], offered)
    if positions is None:
        raise unmatched(mean.name, offered, truth.name, wanted)
    return positions


def select_in_baseline(baseline: Raster, mean: Raster, truth: Truth) -> None:
    """Select a baseline's band for each target. The mean must have its own selected already."""
    offered = band_targets(baseline)
    wanted = [
        Target(own.name if is_named(own) else label.name, own.units or label.units)
        for own, label in zip(band_targets(mean), truth.targets, strict=True)
    ]
    positions = find_targets(wanted, offered)
    if positions is None and all(map(is_named, truth.targets)):
        positions = find_targets(truth.targets, offered)
    if positions is None:
        raise unmatched(baseline.name, offered, mean.name, wanted)
    baseline.select([baseline.bands[position] for position in positions])
    check_units(baseline.name, band_targets(baseline), mean.name, wanted)


def distribution_bands(
    raster: Raster, role: str, given: Sequence[float], mean: Raster, positions: Sequence[int]
) -> list[dict[float, int]]:
    """Return, for each target, the index of the band of each level or threshold, in rising order.

    The targets are those at these `positions` in the mean. The levels or thresholds come from the
    bands' tags. Without such tags, the `given` ones are used.
    """
    tags_by_band = [raster.dataset.tags(band) for band in raster.bands]
    band_tag = roles.ROLES[role].band_tag
    if all(band_tag in tags for tags in tags_by_band):
        by_number: dict[int, dict[float, int]] = defaultdict(dict)
        for index, tags in enumerate(tags_by_band):
            by_number[int(tags.get("TARGET", 1))][round(float(tags[band_tag]), 12)] = index
        groups = [by_number[number] for number in sorted(by_number)]
    elif given and raster.count in (len(given) * mean.count, len(given) * len(positions)):
        groups = [
            {round(value, 12): index for value, index in zip(given, indexes, strict=True)}
            for indexes in _untagged_groups(raster, mean, len(given))
        ]
    else:
        parameter = "QUANTILE_LEVELS" if role == roles.QUANTILES.name else "THRESHOLDS"
        raise Refusal(
            f"{raster.name} does not say what its {raster.count} bands are. "
            f"Give one number for each band in {parameter}."
        )
    targets = band_targets(raster)
    offered = [targets[min(group.values())] for group in groups]
    found = find_like_mean(raster.name, offered, mean, positions)
    return [dict(sorted(groups[position].items())) for position in found]


def _untagged_groups(raster: Raster, mean: Raster, size: int) -> list[Sequence[int]]:
    """Split a raster's bands into groups of this size, one for each target.

    Where the bands' names do not tell, all the bands of one target come before those of the next.
    """
    of_mean = [Target(target.name) for target in band_targets(mean)]
    by_target: dict[int | None, list[int]] = defaultdict(list)
    for index, band in enumerate(band_targets(raster)):
        by_target[recognise([band], of_mean).get(0)].append(index)
    if None not in by_target and all(len(group) == size for group in by_target.values()):
        return list(by_target.values())
    return [range(start, start + size) for start in range(0, raster.count, size)]
