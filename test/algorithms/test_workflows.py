"""The shipped workflows, on the samples, as the tutorials run them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import processing
import pytest
from headless import SAMPLE
from in_qgis import TRUE_CHANGE, close, features, layers, raster, read
from qgis import core

QUICK = {"MEMBERS": 2, "MINUTES": 0.3}
Source = core.QgsProcessingModelChildParameterSource


def workflow(name):
    return core.QgsApplication.processingRegistry().createAlgorithmById(f"terrasigma:{name}")


def flow(algorithm, **values):
    """Its outputs, by their labels. What is not given has its default, as in the dialog."""
    values = {
        own.name(): own.defaultValue()
        for own in algorithm.parameterDefinitions()
        if not own.isDestination()
    } | values
    outputs = {own.name(): own.description() for own in algorithm.destinationParameterDefinitions()}
    made = processing.run(algorithm, {**dict.fromkeys(outputs, "TEMPORARY_OUTPUT"), **values})
    return {label: made[name] for name, label in outputs.items()}


def sample(tutorial):
    from terrasigma.algorithms import samples

    samples.add_to_project(samples.tutorials()[f"Add the {tutorial} sample"])
    return layers()


def test_train_and_predict():
    made = flow(
        workflow("Train and predict"),
        SCENE=str(SAMPLE / "predictors.tif"),
        LABELS=[str(SAMPLE / "labels.tif")],
        **QUICK,
    )
    truth = read(SAMPLE / "check.tif")
    errors = read(made["Mean"])[192:] - truth  # The map has the 20 m of the labels.
    assert np.sqrt((errors**2).mean()) < 0.5 * truth.std()
    assert 0.4 < errors.std() / np.sqrt((read(made["Standard deviation"])[192:] ** 2).mean()) < 1.6


def test_members_and_merge(models):
    made = flow(
        workflow("Predict members and merge"),
        SCENE=raster("a.tif", [[1, 5]]),
        MODELS=[models["identity"], models["shifted"]],
    )
    close([read(made["Mean"]), read(made["Total variance"])], [[[2, 6]], [[5, 5]]])


def test_a_workflow_refuses_what_qgis_would_pass_over(models):
    scene, both = raster("a.tif", [[1]]), [models["identity"], models["shifted"]]
    for step, name, value, message in [
        ("predict", "BLEND", "fether", "BLEND must be one of feather, average, not 'fether'"),
        ("predict", "MODELS", [both[0], "gone.onnx", both[1]], "gone.onnx does not exist"),
        ("merge", "MEANS", [scene, "gone.tif"], "gone.tif does not exist"),
    ]:
        changed = workflow("Predict members and merge")
        changed.childAlgorithm(step).addParameterSources(name, [Source.fromStaticValue(value)])
        with pytest.raises(core.QgsProcessingException, match=message):
            flow(changed, SCENE=scene, MODELS=both)


def test_the_biomass_tutorial():
    own = sample("biomass")
    made = flow(
        workflow("Biomass per district"),
        BANDS=[own[name] for name in ("predictors", "B11", "B12")],
        PLOTS=own["plots"],
        FIELD=["biomass"],
        DISTRICTS=own["districts"],
        **QUICK,
    )
    rows, plots = features(made["Totals"]), [plot["biomass"] for plot in own["plots"].getFeatures()]
    hectares = sum(row["area"] for row in rows) / 1e4
    assert hectares == pytest.approx(2500, rel=0.002)
    assert sum(row["total"] for row in rows) == pytest.approx(np.mean(plots) * hectares, rel=0.2)
    assert all(0.005 < row["total_sd"] / row["total"] < 0.5 for row in rows)
    assert read(made["Biomass"]).min() >= 0


def test_the_change_workflow():
    own = sample("change")
    made = flow(
        workflow("Change per district"),
        BEFORE=own["predictors"],
        AFTER=own["predictors_later"],
        PLOTS=own["plots"],
        FIELD=["biomass"],
        DISTRICTS=own["districts"],
        SAMPLE=own["remeasured"],
        CHANGE_FIELD="change",
        **QUICK,
    )
    plots, _, assisted, *_ = features(made["Estimates"])
    assert assisted["total_low"] < TRUE_CHANGE < assisted["total_high"]
    assert assisted["total_se"] < 0.5 * plots["total_se"]
    assert sum(row["total"] for row in features(made["Totals"])) == pytest.approx(
        TRUE_CHANGE, rel=0.3
    )


def test_the_land_cover_workflow_takes_its_colours_from_the_style():
    own = sample("land cover")
    polygons, blue = own["land_cover"], core.QgsFillSymbol.createSimple({"color": "#0000ff"})
    categories = [core.QgsRendererCategory("water", blue, "water")]
    polygons.setRenderer(core.QgsCategorizedSymbolRenderer("class", categories))
    values = {"SCENE": own["predictors"], "POLYGONS": polygons, **QUICK}
    path = flow(workflow("Land cover from polygons"), **values)["Land cover"]
    saved = core.QgsRasterLayer(path)
    entries = saved.dataProvider().colorTable(1)
    [water] = [entry for entry in entries if entry.label == "water"]
    assert water.color.name() == "#0000ff"
    assert (read(path)[135:160, 478:498] == water.value).all()


def test_the_rain_tutorial():
    own = sample("rain")
    made = flow(
        workflow("Rain from satellite"),
        CHANNELS=own["satellite"],
        RADAR=[own["radar_west"]],
        CHECK=[own["radar_east"]],
        PRODUCTS=[own["other_product"]],
        **QUICK,
    )
    ours, theirs = json.loads(Path(made["Scores"]).read_text())
    assert (ours["count"], ours["crps_from"]) == (192 * 64, "quantiles")
    assert ours["crps"] < 0.6 * theirs["crps"]
    assert [event["threshold"] for event in ours["thresholds"]] == [0.1, 10]
    assert ours["thresholds"][0]["average_precision"] > 0.85
    rain, heavy = read(made["Probabilities"])
    assert (rain >= heavy).all()


def test_the_station_tutorial():
    own = sample("station")
    made = flow(
        workflow("Calibrate station forecasts"),
        PAST=own["past_forecasts"],
        MEMBER_FIELDS=["m1", "m2", "m3", "m4", "m5"],
        PREDICTOR_FIELDS=["cloud"],
        NEW=own["new_forecasts"],
        THRESHOLDS="5",
    )
    layer = made["Corrected forecasts"]
    rows = features(layer if isinstance(layer, str) else layer.source())
    observed, mean, raw, low, high = np.array(
        [[row[k] for k in ("observation", "mean", "m1", "q05", "q95")] for row in rows]
    ).T
    assert np.std(mean - observed) < 1 < np.sqrt(np.mean((raw - observed) ** 2)) / 1.5
    assert 0.8 < np.mean((low <= observed) & (observed <= high)) < 0.98
    assert (len(rows), rows[0]["station"]) == (150, "001")


def test_the_demo_leaves_a_picture_and_a_project(root):
    subprocess.run([sys.executable, root / "tools" / "demo.py", "demo", "0.25"], check=True)
    assert json.loads(Path("demo/scores.json").read_text())[0]["r2"] > 0.6
    assert core.QgsProject.instance().read("demo/demo.qgz")
    shown = [Path(layer.source()).stem for layer in layers().values() if layer.isValid()]
    assert sorted(shown) == ["mean", "predictors", "sd", "variance"]
    assert (read("demo/demo.jpg")[:, 40:430].reshape(3, 390, 4, -1).std(axis=(0, 1, 3)) > 20).all()
