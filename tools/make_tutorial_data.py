"""Make up the tutorials' plots, rain and forecasts: `make_tutorial_data.py FOLDER`."""

from __future__ import annotations

import csv
import json
import sys
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.enums import Resampling
from rasterio.warp import transform_geom
from scipy import ndimage

generator = np.random.default_rng(0)


def field(side: int, reach: float) -> Any:
    """Smooth noise of unit variance."""
    values = ndimage.gaussian_filter(generator.standard_normal((side, side)), reach, mode="wrap")
    return (values - values.mean()) / values.std()


def write_features(path: Path, crs: Any, shapes: Any, rows: list[dict[str, Any]]) -> None:
    features = [
        {
            "type": "Feature",
            "properties": row,
            "geometry": transform_geom(crs, "EPSG:4326", shape, precision=6),
        }
        for shape, row in zip(shapes, rows, strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def _forest(bands: Any) -> Any:
    """From 0 to 1. It is high where the real scene is green and dark, as forest is."""
    _, green, red, nir = bands.astype(float)
    greenness = ((nir - red) / (nir + red) - 0.45).clip(0, 0.3) / 0.3
    darkness = 1 / (1 + np.exp((green - np.median(green[greenness > 0.9]) - 30) / 40))
    return ndimage.gaussian_filter(greenness * darkness, 1)


def fellings(folder: Path, truth: Any) -> None:
    """A later image in which some stands are bare soil, and random plots that were measured twice."""
    own = np.random.default_rng(1)
    with rasterio.open(folder / "predictors.tif") as file:
        bands, profile, names, tags = file.read(), file.profile, file.descriptions, file.tags()
    is_felled = np.zeros(truth.shape, bool)
    for top, left in own.integers(480, size=(250, 2)):
        is_felled[top : top + 26, left : left + 30] |= (
            truth[top : top + 26, left : left + 30].mean() > 75
        )
    is_felled &= ndimage.uniform_filter(truth, 5) > 60
    soil = np.tile(bands[:, 6:34, 262:300], (19, 14))[:, :512, :512]
    with rasterio.open(folder / "predictors_later.tif", "w", **profile, predictor=2) as later:
        later.write(np.where(is_felled, soil, bands))
        later.descriptions = names
        later.update_tags(**tags)
    rows, columns = own.integers(512, size=(2, 400))
    changes = ((-truth * is_felled)[rows, columns] + own.normal(0, 4, len(rows))).round(1)
    points = shapely.points(*file.transform @ (columns + 0.5, rows + 0.5))
    write_features(
        folder / "remeasured.geojson", file.crs, points, [{"change": x} for x in changes]
    )
    print(f"The true change is {-(truth * is_felled).sum() / 100:,.0f} Mg.")


def year(folder: Path) -> None:
    """Monthly NDVI at 20 m, with clouds. Forest stays green, and other plants die back in winter."""
    with rasterio.open(folder / "predictors.tif") as file:
        bands = file.read(out_shape=(4, 256, 256), resampling=Resampling.average).astype(float)
    summer = (bands[3] - bands[2]) / (bands[3] + bands[2])
    swing = (summer - 0.1).clip(0) * (0.9 - 0.7 * _forest(bands))
    options = {
        "crs": file.crs,
        "transform": file.transform @ Affine.scale(2),
        "compress": "deflate",
    }
    (folder / "year").mkdir(exist_ok=True)
    for month in range(1, 13):
        ndvi = summer - swing * np.sin((month - 7) * np.pi / 12) ** 2 + 0.015 * field(256, 2)
        path = folder / "year" / f"ndvi_2025-{month:02}-15.tif"
        with rasterio.open(
            path, "w", "GTiff", 256, 256, 1, dtype="int16", nodata=-128, **options
        ) as scene:
            scene.write(np.where(field(256, 14) > 0.7, -128, (100 * ndvi).round()), 1)
            scene.descriptions, scene.scales = ["NDVI"], [0.01]


def biomass(folder: Path) -> None:
    """It follows the forest, with noise that is shared."""
    with rasterio.open(folder / "predictors.tif") as file:
        truth = 260 * _forest(file.read()) * (1 + 0.15 * field(512, 3))
    fellings(folder, truth)
    rows, columns = generator.integers(512, size=(2, 600))
    measured = (truth[rows, columns] * generator.normal(1, 0.05, len(rows))).clip(0).round(1)
    points = shapely.points(*file.transform @ (columns + 0.5, rows + 0.5))
    write_features(folder / "plots.geojson", file.crs, points, [{"biomass": x} for x in measured])

    seeds = [(90, 110), (300, 70), (440, 230), (230, 270), (80, 400), (350, 440)]
    inner = shapely.box(*file.bounds).buffer(-60)
    centres = shapely.multipoints([file.transform @ seed for seed in seeds])
    districts = shapely.get_parts(shapely.voronoi_polygons(centres, extend_to=inner, ordered=True))
    names = ["North-west", "North", "East", "Centre", "South-west", "South"]
    write_features(
        folder / "districts.geojson",
        file.crs,
        shapely.intersection(districts, inner),
        [{"name": n} for n in names],
    )


_DRAWN = {
    "water": [
        (475, 130, 500, 165),
        (442, 222, 466, 248),
        (112, 240, 134, 250),
        (490, 468, 506, 478),
    ],
    "forest": [
        (140, 422, 178, 440),
        (96, 72, 114, 94),
        (230, 88, 256, 110),
        (182, 10, 218, 26),
        (110, 388, 138, 410),
    ],
    "marsh": [
        (336, 318, 354, 344),
        (352, 420, 388, 448),
        (442, 338, 468, 368),
        (388, 116, 412, 125),
    ],
    "bare soil": [(106, 124, 130, 150), (262, 6, 300, 34), (20, 36, 48, 64), (94, 298, 112, 318)],
    "crops": [
        (4, 196, 28, 214),
        (342, 140, 366, 170),
        (58, 458, 84, 478),
        (10, 366, 48, 398),
        (130, 46, 148, 62),
    ],
}
"""Rectangles of each class, as left, top, right and bottom in the scene's pixels."""


def land_cover(folder: Path) -> None:
    """These are model-labelled, from a picture of the scene. Nobody has checked them on the ground."""
    with rasterio.open(folder / "predictors.tif") as file:
        drawn = [
            (name, shapely.box(*file.transform @ box[:2], *file.transform @ box[2:]))
            for name, boxes in _DRAWN.items()
            for box in boxes
        ]
    shapes, rows = [shape for _, shape in drawn], [{"class": name} for name, _ in drawn]
    write_features(folder / "land_cover.geojson", file.crs, shapes, rows)


def rain(folder: Path) -> None:
    """Cold, thick cloud rains. The other product looks at the infrared channel alone."""
    side = 192
    storm, thickness = 0.8 * field(side, 7) + 0.6 * field(side, 2), field(side, 5)
    rate = 4 * (storm + 0.5 * thickness + 0.25 * field(side, 1) - 0.4).clip(0) ** 2
    infrared = 255 - 17 * storm + 1.5 * field(side, 0.5)
    vapour = 235 - 5 * storm - 3 * thickness + 0.5 * field(side, 0.5)
    microwave = 260 - 6 * ndimage.gaussian_filter(np.sqrt(rate), 2) + 2 * field(side, 0.5)
    west = np.arange(side) < 2 * side // 3
    layers = {
        "satellite": ({"infrared": infrared, "water vapour": vapour, "microwave": microwave}, "K"),
        "radar_west": ({"rain": np.where(west, rate, np.nan)}, "mm/h"),
        "radar_east": ({"rain": np.where(west, np.nan, rate)}, "mm/h"),
        "other_product": ({"rain": 5 * ((250 - infrared) / 17).clip(0) ** 2}, "mm/h"),
    }
    place = {"crs": "EPSG:4326", "transform": Affine(0.036, 0, -98, 0, -0.036, 40)}
    for name, (bands, units) in layers.items():
        options = {"dtype": "float32", "nodata": np.nan, "compress": "deflate", **place}
        with rasterio.open(
            folder / f"{name}.tif", "w", "GTiff", side, side, len(bands), **options
        ) as file:
            file.write(np.round(np.array(list(bands.values())) * 16) / 16)
            file.descriptions, file.units = list(bands), [units] * len(bands)


def stations(folder: Path) -> None:
    """The ensemble misses each station's height and the cooling under clear skies, and is too sure."""
    count, days = 30, 125
    longitude, latitude = generator.uniform((7, 48), (13, 52), (count, 2)).round(2).T
    elevation, own = generator.gamma(2, 180, count).round(), generator.normal(0, 0.6, count)
    rows: list[Any] = []
    for day in range(days):
        weather = 2 + day / 15 + generator.normal(0, 3) - 0.8 * (latitude - 50)
        cloud = generator.uniform(0, 1, count).round(2)
        observed = generator.normal(
            weather - 0.004 * elevation + own + 2 * (cloud - 0.5), 0.8
        ).round(1)
        members = generator.normal(weather, 0.4, (5, count)).round(1)
        when, ids = (
            [date(2026, 1, 1) + timedelta(day)] * count,
            [f"{n:03d}" for n in range(1, count + 1)],
        )
        rows += zip(
            when, ids, longitude, latitude, elevation, cloud, *members, observed, strict=True
        )
    header = [
        "date",
        "station",
        "longitude",
        "latitude",
        "elevation",
        "cloud",
        "m1",
        "m2",
        "m3",
        "m4",
        "m5",
        "observation",
    ]
    for name, part in (("past", rows[: -5 * count]), ("new", rows[-5 * count :])):
        with (folder / f"{name}_forecasts.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *part])


if __name__ == "__main__":
    for make in (biomass, rain, stations, land_cover, year):
        make(Path(sys.argv[1]))
