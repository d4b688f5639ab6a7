"""Files that a release wrote must open, whole, in every later one. Never rewrite those in test/stored."""

import csv

import pytest
from made import box, close, predict, read, rows, vector

import terrasigma


@pytest.fixture
def stored(root):
    return root / "test" / "stored"


@pytest.mark.parametrize("kind", ["trained", "imported", "distilled", "cells"])
def test_a_raster_model(stored, kind):
    predict(
        stored / "scene.tif",
        stored / f"{kind}.onnx",
        variance="variance.tif",
        quantiles="quantiles.tif",
        precision="float32",
    )
    for role in ("mean", "variance", "quantiles"):
        close(read(f"{role}.tif"), read(stored / f"{kind}_{role}.tif"), 1e-3)
    assert "10 × 10 m" in terrasigma.modelinfo(model=stored / f"{kind}.onnx")["TEXT"]


def test_a_station_model(stored):
    terrasigma.stationpredict(
        input=stored / "forecasts.csv", model=stored / "station.onnx", output="o.gpkg"
    )
    expected = list(csv.DictReader((stored / "station.csv").read_text("utf-8").splitlines()))
    for field in ("mean", "sd", "q05", "q95"):
        close([row[field] for row in rows("o.gpkg")], [float(row[field]) for row in expected], 1e-4)
    assert "obs °C" in terrasigma.modelinfo(model=stored / "station.onnx")["TEXT"]


def test_the_tags_of_a_variance_layer(stored):
    layers = {role: stored / f"trained_{role}.tif" for role in ("mean", "variance")}
    terrasigma.zonal(**layers, zones=vector("z.gpkg", [box(0, 4, 28, 24)]), output="o.gpkg")
    close(rows("o.gpkg")[0]["mean_sd"], 0.43978, 1e-4)


def test_a_classifier(stored):
    layers = {"classes": "map.tif", "probabilities": "probabilities.tif"}
    terrasigma.classpredict(
        input=stored / "scene.tif", models=stored / "classes.onnx", precision="float32", **layers
    )
    for name in layers.values():
        close(read(name), read(stored / f"classes_{name}"), 1e-3)
    assert "scrub" in terrasigma.modelinfo(model=stored / "classes.onnx")["TEXT"]
