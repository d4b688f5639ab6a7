"""Sort the layers that are scored by their scenes.

A scene has a map, and may have further layers of its uncertainty. It may also have baselines, which
are other products that the map is compared with.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...jobs.errors import Refusal
from ..io.rasters.reading import Raster
from ..io.tags import SCENE_FIELDS, Tags
from ..support.names import counted
from .pairing import Located, pair


def _tags(path: str) -> Tags:
    with Raster(path) as raster:
        return Tags.of(raster)


def _match_to_maps(maps: Sequence[Located], paths: Sequence[str], parameter: str) -> list[str]:
    """Return the path that belongs to each map, in the order of the maps.

    Rasters are matched by the scene ids in their tags if that is possible, and otherwise by their
    places and names. `parameter` is the id of the parameter that gave the paths.
    """
    if len(maps) == 1:
        return list(paths)
    map_tags, tags = [_tags(main.path) for main in maps], [_tags(path) for path in paths]
    for field in SCENE_FIELDS:
        ids = [getattr(of_map, field) for of_map in map_tags]
        path_by_id = {getattr(own, field): path for own, path in zip(tags, paths, strict=True)}
        if None not in path_by_id and len(path_by_id) == len(ids) and set(ids) == set(path_by_id):
            return [path_by_id[scene_id] for scene_id in ids]
    matched = []
    paired = pair(maps, [Located.of(path) for path in paths], parameter)
    for main, candidates in zip(maps, paired, strict=True):
        on_grid = [raster for raster in candidates if not main.grid.difference(raster.grid)]
        if len(on_grid) != 1:
            raise Refusal(
                f"{parameter} has {len(on_grid)} rasters that match {main.name}. Give exactly one, "
                "with the same CRS, extent and pixel size."
            )
        matched.append(on_grid[0].path)
    return matched


@dataclass(frozen=True)
class SceneFiles:
    """The files of one scene."""

    main: Located
    """The mean, or the classes."""
    others: dict[str, str]
    """The paths of the map's other layers, such as its variance, by role."""
    baselines: list[Located]


def gather(
    main_paths: Sequence[str],
    other_paths: Mapping[str, tuple[str, Sequence[str]]],
    baseline_paths: Sequence[str],
) -> list[SceneFiles]:
    """Sort the given layers by scene. `other_paths` has each role's parameter and its paths."""
    maps = [Located.of(path) for path in main_paths]
    others = {
        role: _match_to_maps(maps, paths, parameter)
        for role, (parameter, paths) in other_paths.items()
        if paths
    }
    baselines = [Located.of(path) for path in baseline_paths]
    if len(maps) > 1 and baselines:
        by_scene = pair(maps, baselines, "BASELINES")
    else:
        by_scene = [baselines] * len(maps)
    for main, of_scene in zip(maps, by_scene, strict=True):
        if baselines and not of_scene:
            raise Refusal(
                f"BASELINES has no raster for {main.name}. Give one raster of each product for "
                "every scene."
            )
        if len(of_scene) != len(by_scene[0]):
            raise Refusal(
                f"BASELINES has {counted(len(of_scene), 'raster')} for {main.name} and "
                f"{len(by_scene[0])} for {maps[0].name}. Give one raster of each product for "
                "every scene."
            )
    return [
        SceneFiles(main, {role: paths[index] for role, paths in others.items()}, by_scene[index])
        for index, main in enumerate(maps)
    ]


def _product_name(rasters: Sequence[Located]) -> str:
    """Return one name for all the scenes of a product: rain_… for rain_01.tif and rain_02.tif."""
    names = [raster.name for raster in rasters]
    prefix = os.path.commonprefix(names)
    return prefix if len(set(names)) == 1 else f"{prefix.rstrip('0123456789')}…"


def product_names(scenes: Sequence[SceneFiles]) -> list[str]:
    """Return the name of the map, followed by that of each baseline."""
    products = zip(*([scene.main, *scene.baselines] for scene in scenes), strict=True)
    return [_product_name(rasters) for rasters in products]
