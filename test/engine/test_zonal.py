import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from affine import Affine
from made import UTM, box, close, logged, noise, predict, raster, refused, rows, smooth, vector
from rasterio.warp import transform_geom
from scipy.spatial.distance import cdist

import terrasigma

SCALE = 1 / 0.9996
"""On a UTM zone's central meridian, a metre of the map is this long on the ground."""


def zonal(shapes, mean, variance, crs=UTM["crs"], place=UTM, units=None, **options):
    raster("m.tif", mean, units=units, **place), raster("v.tif", variance, **place)
    vector("z.gpkg", shapes, crs, name=[f"zone {i}" for i in range(len(shapes))])
    terrasigma.zonal(mean="m.tif", variance="v.tif", zones="z.gpkg", output="o.gpkg", **options)
    return rows("o.gpkg")


def test_the_pair_sum_equals_brute_force_with_partial_pixels():
    mean, variance = 100 + 10 * noise(30, 30), np.exp(noise(30, 30, seed=1))
    centre = box(11.3, 12.6, 12.3, 13.6).centroid
    shapes = [
        centre.buffer(95).difference(centre.buffer(22)),
        box(2.25, 3.5, 2.75, 3.9),
        box(0, 0, 30, 30),
    ]
    found = zonal(shapes, mean, variance, units=["Mg/ha"], range=40)
    y, x = np.indices((30, 30)).reshape(2, -1)
    pixels = np.array([box(a, b, a + 1, b + 1) for a, b in zip(x, y, strict=True)])
    correlation = np.exp(-cdist(np.c_[x, y], np.c_[x, y]) * 10 * SCALE / 40)
    for shape, row in zip(shapes, found, strict=True):
        hectares = shapely.area(shapely.intersection(pixels, shape)) * SCALE**2 / 1e4
        spread = hectares * np.sqrt(variance.ravel())
        total, sd = hectares @ mean.ravel(), np.sqrt(spread @ correlation @ spread)
        expected = [total, sd, total / hectares.sum(), sd / hectares.sum(), hectares.sum() * 1e4, 1]
        np.testing.assert_allclose(
            [row[k] for k in ("total", "total_sd", "mean", "mean_sd", "area", "covered")],
            expected,
            2e-5,
        )


@pytest.mark.parametrize("reach", [5, 300, 30_000])
def test_a_zone_of_many_tiles_keeps_its_pair_sum(reach):
    ones = np.ones((1300, 2100), "float32")
    [row] = zonal([box(0, 0, 2100, 1300)], ones, ones, range=reach)
    dy, dx = np.abs(np.ogrid[-1299:1300][:, None]), np.abs(np.ogrid[-2099:2100])
    pairs = (1300 - dy) * (2100 - dx) * np.exp(-np.hypot(dx, dy) * 10 * SCALE / reach)
    assert row["mean_sd"] == pytest.approx(np.sqrt(pairs.sum()) / ones.size, rel=0.01)


def correlated(side, reach, seed):
    """A field of unit variance whose correlation is exp(−d / reach), by circulant embedding."""
    lags = np.minimum(np.arange(side), side - np.arange(side))
    spectrum = np.fft.fft2(np.exp(-np.hypot(lags[:, None], lags) / reach)).real.clip(0)
    return np.fft.ifft2(np.sqrt(spectrum) * np.fft.fft2(noise(side, side, seed=seed))).real


@pytest.mark.parametrize("fitted", [False, True])
def test_intervals_hold_on_a_field_with_known_correlation(fitted):
    sd = (2 + np.tanh(smooth(900, 900, reach=30))).astype("float32")
    errors = sd * correlated(900, 4, seed=1)
    source = (
        {"labels": raster("y.tif", sd * correlated(900, 4, seed=2))} if fitted else {"range": 40}
    )
    corners = [(x, y) for y in range(0, 900, 25) for x in range(0, 900, 25)]
    found = zonal([box(x, y, x + 20, y + 20) for x, y in corners], sd * 0, sd**2, **source)
    truths = [errors[y : y + 20, x : x + 20].mean() for x, y in corners]
    assert (
        0.87
        <= np.mean([abs(t) <= 1.645 * row["mean_sd"] for t, row in zip(truths, found, strict=True)])
        <= 0.93
    )


@pytest.mark.parametrize(
    "place",
    [
        {"crs": "EPSG:4326", "transform": Affine(0.01, 0, 10, 0, -0.01, 61)},
        {"crs": "EPSG:3857", "transform": Affine(2000, 0, 1.1e6, 0, -2000, 8.65e6)},
    ],
)
def test_areas_are_those_on_the_ground(place):
    shape = shapely.box(10.2, 60.3, 10.8, 60.9)
    ones = np.ones((120, 120), "float32")
    [row] = zonal([shape], ones * 2, ones, "EPSG:4326", place, per="hectare", range=1e8)
    area = shapely.geometry.shape(transform_geom("EPSG:4326", "EPSG:6933", shape)).area
    assert [row["area"], row["total"], row["total_sd"]] == pytest.approx(
        [area, 2 * area / 1e4, area / 1e4], rel=5e-4
    )


def test_odd_polygons_give_a_right_row_or_a_reason():
    mean = np.tile(np.arange(20, dtype="float32"), (20, 1))
    mean[10:, 18:] = np.nan
    bow = shapely.Polygon([UTM["transform"] @ p for p in ((0, 0), (4, 4), (4, 0), (0, 4))])
    shapes = {
        "bow": bow,
        "parts": shapely.MultiPolygon([box(0, 0, 2, 2), box(10, 0, 12, 2)]),
        "overlapping": box(1, 1, 11, 2),
        "none": None,
        "empty": shapely.Polygon(),
        "point": bow.centroid,
        "outside": box(30, 0, 40, 5),
        "half off": box(-2, 0, 2, 2),
        "clouded": box(16, 10, 20, 20),
    }
    found = dict(
        zip(
            shapes,
            zonal(list(shapes.values()), mean, mean * 0 + 1, per="pixel", range=10),
            strict=True,
        )
    )
    assert [row["name"] for row in found.values()] == [f"zone {i}" for i in range(9)]
    assert [row["total"] for row in found.values()] == pytest.approx([12, 44, 55, *[None] * 6])
    assert [row["note"] is None for row in found.values()] == [False, True, True, *[False] * 6]
    assert found["outside"]["note"] == "The zone lies outside the raster."
    assert [(found[k]["mean"], found[k]["covered"]) for k in ("half off", "clouded")] == [
        (0.5, 0.5),
        (16.5, 0.5),
    ]


def test_nothing_is_assumed():
    ones = np.ones((9, 9), "float32")
    [row] = zonal([box(0, 0, 5, 5)], ones, ones, range=10)
    assert (row["mean"], row["total"]) == (1, None)
    options = {"mean": "m.tif", "variance": "v.tif", "zones": "z.gpkg", "output": "p.gpkg"}
    refused("v.tif does not say how its errors are correlated", "zonal", **options)
    raster("m.tif", ones, units=["t ha-1"])
    refused("PER is m2, but m.tif is in t ha-1", "zonal", per="m2", range=10, **options)


def test_the_correlation_travels_from_the_model_through_merge(root):
    predict(
        raster("a.tif", 0.3 + 0.05 * smooth(2, 40, 40)),
        root / "test/stored/trained.onnx",
        variance="v.tif",
        member_folder="each",
        allow_out_of_range=True,
    )
    members = {
        f"{role}s": [f"each/mean_member{n}_{role}.tif" for n in (1, 2)]
        for role in ("mean", "variance")
    }
    terrasigma.merge(**members, mean="m2.tif", variance="v2.tif")
    vector("z.gpkg", [box(0, 0, 40, 40)])
    log = logged("zonal", mean="mean.tif", variance="v.tif", zones="z.gpkg", output="direct.gpkg")
    assert (
        logged(
            "zonal", mean="m2.tif", variance="v2.tif", zones="z.gpkg", output="merged.gpkg"
        ).split("\n")[0]
        == log.split("\n")[0]
    )
    close(rows("merged.gpkg")[0]["mean_sd"], rows("direct.gpkg")[0]["mean_sd"])
    with rasterio.open("v.tif") as file:
        assert rows("direct.gpkg")[0]["mean_sd"] > np.sqrt(file.read().mean()) / 40
    refused(
        "v.tif is in MEAN, but it is the variance layer",
        "zonal",
        mean="v.tif",
        variance="mean.tif",
        zones="z.gpkg",
        output="o.gpkg",
    )


def test_zones_keep_their_ids_and_heights():
    ones, shapes = (
        np.ones((9, 9), "float32"),
        shapely.force_3d([box(0, 0, 2, 2), box(0, 0, 3, 3)], 40),
    )
    options = {
        "mean": raster("m.tif", ones),
        "variance": "m.tif",
        "range": 10,
        "per": "pixel",
        "output": "o.gpkg",
    }
    terrasigma.zonal(zones=vector("z.gpkg", shapes, fid=[3, 7]), **options)
    meta, ids, written, [totals] = pyogrio.raw.read("o.gpkg", columns=["total"], return_fids=True)
    assert (meta["geometry_type"], ids.tolist(), totals.tolist()) == ("Polygon Z", [3, 7], [4, 9])
    assert (shapely.get_coordinates(shapely.from_wkb(written), include_z=True)[:, 2] == 40).all()
