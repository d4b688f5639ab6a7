"""What a scene is taken to be: its bands, its gaps, its pixel size and its identity."""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import pytest
import rasterio
from affine import Affine
from made import (
    box,
    card,
    close,
    convolution,
    identity,
    logged,
    noise,
    predict,
    raster,
    read,
    refused,
    smooth,
    vector,
)

import terrasigma
from terrasigma.engine.data.bands import comparable
from terrasigma.engine.io.fingerprints import fingerprint, first_band_fingerprint
from terrasigma.engine.io.rasters.reading import Raster

SIDE = 64
GROUND = smooth(SIDE, SIDE)
DEGREE = 111_319.49
"""The metres in a degree at the equator."""


@pytest.fixture
def train(steps):
    """Trains m.onnx for one step, and returns the log."""
    steps(1)
    return lambda **options: logged("train", members=1, model="m.onnx", **options)


def test_numbers_in_band_names_stay_apart():
    assert comparable("B02") == comparable("b_2") == "b2"
    assert comparable("B01_2") == comparable("b1-02") != comparable("B12")
    assert comparable("1.05 um") != comparable("1.5 um")
    terrasigma.importmodel(input=identity(), band_names="B12", model="m.onnx")
    scene = raster("a.tif", [GROUND, GROUND + 5], names=["B01_2", "B12"])
    close(predict(scene, "m.onnx"), GROUND + 5)
    scene = raster("a.tif", [GROUND, GROUND + 5], names=["B01", "B01_2"])
    refused(r"m.onnx needs 1 \(B12\)", "predict", input=scene, models="m.onnx", mean="b.tif")


def test_a_fourth_band_that_is_tagged_as_alpha_is_taken_only_where_it_is_needed():
    values = (120 + 20 * smooth(4, SIDE, SIDE)).astype("uint8")
    scene = raster("a.tif", values, photometric="rgb", alpha="yes")
    for count in (3, 4):
        close(predict(scene, convolution("m.onnx", np.ones((count, 1, 1)))), values[:count].sum(0))


def with_gap(path, gap):
    bands = smooth(2, SIDE, SIDE)
    bands[0][gap] = np.nan
    return raster(path, bands, names=["red", "elevation"])


@pytest.mark.parametrize("gap", [np.s_[30, 30], np.s_[25:37, 25:37], np.s_[::13, ::13]])
def test_a_few_labels_under_a_cloud_make_no_band_optional(train, gap):
    log = train(inputs=with_gap("a.tif", gap), labels=raster("y.tif", GROUND))
    assert "how to do without them: red." in log
    assert f"There are {SIDE**2 - GROUND[gap].size:,} labelled pixels" in log
    mean = predict(with_gap("b.tif", np.s_[:20]), "m.onnx")
    assert np.isnan(mean).all(axis=1).tolist() == [True] * 20 + [False] * (SIDE - 20)


def test_the_pixels_of_one_plot_count_as_one_label(train):
    corners = [(x, y) for x in range(0, SIDE, 4) for y in range(32, SIDE, 4)]
    shapes = [box(0, 0, SIDE, 30), *(box(x, y, x + 1, y + 1) for x, y in corners)]
    plots = vector("p.gpkg", shapes, v=noise(len(shapes)))
    log = train(inputs=with_gap("a.tif", np.s_[:30]), points=plots, field="v")
    assert f"There are {len(corners)} labelled pixels" in log
    assert [band["optional"] for band in card("m.onnx")["bands"]] == [False, False]


@pytest.mark.parametrize("gap", [np.s_[:, -2:], np.s_[:24, :24], noise(SIDE, SIDE) > 2])
def test_a_band_that_many_labels_lack_is_optional(train, gap):
    log = train(inputs=with_gap("a.tif", gap), labels=raster("y.tif", GROUND))
    assert "because many labels lack them: red." in log
    assert np.isfinite(predict(with_gap("b.tif", np.s_[:20]), "m.onnx")).all()


def in_degrees(path, latitude, width, height=None, values=GROUND):
    """A scene whose pixels have these nominal sides in metres, which hold at the equator."""
    x, y = width / DEGREE, (height or width) / DEGREE
    transform = Affine(x, 0, 15, 0, -y, latitude + y * SIDE / 2)
    return raster(path, values, crs="EPSG:4326", transform=transform)


def in_mercator(path, latitude, side):
    top = math.asinh(math.tan(math.radians(latitude))) * math.degrees(DEGREE)
    return raster(path, GROUND, crs="EPSG:3857", transform=Affine(side, 0, 0, 0, -side, top))


def imported(resolution):
    return terrasigma.importmodel(input=identity(), resolution=resolution, model="m.onnx")["MODEL"]


def test_a_scene_is_predicted_at_its_true_pixel_size():
    model = imported(10)
    close(predict(in_degrees("a.tif", 60, 20, 10), model), GROUND)
    close(predict(in_mercator("a.tif", -60, 20), model), GROUND)
    close(predict(in_degrees("a.tif", 5, 10), model), GROUND)
    assert predict(in_degrees("a.tif", 60, 10), model).shape == (SIDE, SIDE / 2)
    halved = GROUND.reshape(SIDE // 2, 2, -1, 2).mean((1, 3))
    close(predict(in_mercator("a.tif", 60, 10), model), halved, 0.1)


def test_a_model_keeps_the_true_pixel_size_of_its_scenes(train):
    scene = in_mercator("a.tif", 60, 20)
    train(inputs=scene, labels=scene)
    close(card("m.onnx")["pixel_size"], [10, 10], 0.005)
    assert predict(raster("utm.tif", GROUND), "m.onnx").shape == (SIDE, SIDE)
    assert predict(in_mercator("b.tif", 60, 10), "m.onnx").shape == (SIDE / 2, SIDE / 2)
    terrasigma.distill(models="m.onnx", inputs=scene, model="small.onnx")
    assert predict("b.tif", "small.onnx").shape == (SIDE / 2, SIDE / 2)
    assert f"{SIDE**2 // 4:,} labelled pixels" in train(inputs=scene, labels=scene, resolution=20)


def test_a_weather_grid_is_the_same_at_all_latitudes(train):
    scenes = [in_degrees(f"{latitude}.tif", latitude, 4000) for latitude in (55, 10, -70)]
    assert f"{3 * SIDE**2:,} labelled pixels" in train(inputs=scenes, labels=scenes)
    for scene in scenes:
        assert predict(scene, "m.onnx").shape == (SIDE, SIDE)
    assert predict(in_degrees("fine.tif", 65, 2000), "m.onnx").shape == (SIDE / 2, SIDE / 2)
    close(predict(scenes[2], imported(4000)), GROUND)


def test_an_older_model_takes_its_nominal_and_its_true_pixel_size(root):
    model = root / "test/stored/trained.onnx"
    assert "pixel_size_is_true" not in onnx.load(model).metadata_props[0].value
    with rasterio.open(root / "test/stored/scene.tif") as file:
        values, names = file.read(), file.descriptions
    for width in (10, 20):
        scene = in_degrees("a.tif", 60, width, 10, values)
        with rasterio.open(scene, "r+") as file:
            file.descriptions = names
        assert predict(scene, model).shape == values.shape[1:]


def test_the_effective_resolution_is_in_true_metres():
    observed = smooth(128, 128, reach=2)
    mean = observed + 0.5 * noise(128, 128, seed=1)
    found = []
    for place in ({}, {"crs": "EPSG:3857", "transform": Affine(20, 0, 0, 0, -20, 8_400_000)}):
        layers = {
            "means": raster("m.tif", mean, **place),
            "labels": raster("y.tif", observed, **place),
        }
        terrasigma.evaluate(**layers, scores="s.json")
        found.append(json.loads(Path("s.json").read_text())[0]["effective_resolution"])
    close(found[1], found[0], 0.01)


def fingerprint_of(values, path="a.tif", **options):
    with Raster(raster(path, values, **options)) as scene:
        return fingerprint(scene)


@pytest.mark.parametrize("side", [SIDE, 1500])
def test_a_fingerprint_sees_every_band_and_looks_past_blank_ground(side):
    values = np.zeros((2, side, side), "uint8")
    corner, middle = np.s_[-9:, :9], np.s_[side // 2 :, side // 2 :]
    for where in (corner, middle):
        fingerprints = set()
        for level in (1, 2):
            values[1][where][::2] = level
            fingerprints.add(fingerprint_of(values))
        assert len(fingerprints) == 2
        assert fingerprint_of(values, "copy.tif", tiled=True, compress="deflate") in fingerprints


def test_scenes_that_share_their_first_band_are_told_apart():
    model = convolution("m.onnx", [[[0]], [[1]]])
    for name, level in (("a", 10), ("b", 20)):
        scene = raster(f"{name}.tif", [GROUND, GROUND + level])
        terrasigma.predict(input=scene, models=model, mean=f"{name}_mean.tif")
    refused("different scenes", "merge", means=["a_mean.tif", "b_mean.tif"], mean="m.tif")


def test_an_older_layer_merges_with_a_new_one_of_its_scene(root):
    stored = root / "test/stored"
    with (
        Raster(str(stored / "scene.tif")) as scene,
        rasterio.open(stored / "trained_mean.tif") as old,
    ):
        assert first_band_fingerprint(scene) == old.tags()["TERRASIGMA_SCENE_ID"]
    predict(stored / "scene.tif", stored / "trained.onnx", precision="float32")
    terrasigma.merge(means=[stored / "trained_mean.tif", "mean.tif"], mean="m.tif")
    close(read("m.tif"), read(stored / "trained_mean.tif"), 1e-3)
