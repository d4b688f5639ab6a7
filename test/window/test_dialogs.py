"""Every algorithm's dialog, with only what is required filled in; and a batch."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from headless import SAMPLE
from in_qgis import STORED, close, features, raster, read
from in_window import (
    Dialog,
    add_raster,
    add_sample,
    algorithm,
    colours,
    layer,
    legend,
    picture,
    project,
    wait_until,
    window,
)
from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog
from qgis import core
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtWidgets import QTextEdit

MODEL = STORED / "trained.onnx"
VALUES, UNCERTAINTY = ("#440154", "#fde725"), ("#fcfdbf", "#000004")


def copied(name):
    """QGIS writes its statistics beside a raster, and the stored files must stay as they are."""
    return shutil.copy(STORED / name, os.getcwd())


@pytest.fixture
def scene():
    return add_raster(copied("scene.tif"), "June scene")


@pytest.fixture
def maps():
    """The stored model's mean and variance, in the project."""
    return (
        add_raster(copied("trained_mean.tif"), "height"),
        add_raster(copied("trained_variance.tif"), "its variance"),
    )


def assert_stretched(shown, units, ramp):
    """The ramp runs from about the 2nd to the 98th percentile, and the legend holds nothing else."""
    heading, *ends = legend(shown)
    assert heading in ("height mean", "height variance")
    low, high = (end.split(" ", 2) for end in ends)
    assert (low[0], high[0], low[2], high[2], colours(shown)) == ("≤", "≥", units, units, ramp)
    expected = np.nanpercentile(read(shown.source()), (2, 98))
    found = [float(end[1].replace(",", "")) for end in (low, high)]
    assert found == pytest.approx(expected, abs=0.03 * np.ptp(expected))


def test_every_algorithm_has_a_test_here():
    from terrasigma.jobs import JOBS

    assert [name for name in JOBS if f"test_{name}" not in globals()] == []


def test_stack():
    add_sample("biomass")
    done = Dialog("Stack bands", {"Rasters": ["B11", "predictors"]}).run()
    assert list(done.layers) == ["Stack"]
    stack = done.layers["Stack"]
    close(read(stack.source())[1:], read(SAMPLE / "predictors.tif"))
    assert legend(stack) == ["B04", "B03", "B02"]  # true colour
    assert "On the grid of predictors:" in done.log


def test_train():
    """The labels are noise, so that training soon finds nothing more to learn."""
    noise = np.random.default_rng(0).normal(20, 2, read(STORED / "scene.tif")[0].shape)
    add_raster(raster("x.tif", read(STORED / "scene.tif")), "bands")
    add_raster(raster("y.tif", noise), "truth")
    values = {"Predictors": ["bands"], "Label rasters": ["truth"]}
    done = Dialog("Train an ensemble", values).run()
    assert (done.layers, list(done.reports)) == ({}, ["Report"])
    assert "error bars" in done.reports["Report"].read_text()
    assert "The model is in a temporary file" in done.log
    mapped = Dialog(
        "Predict", {"Predictors": layer("bands"), "Models": done.results["MODEL"]}
    ).run()
    assert np.nanmean(read(mapped.results["MEAN"])) == pytest.approx(20, abs=0.3)
    assert np.nanmean(read(mapped.results["VARIANCE"])) == pytest.approx(4, rel=0.25)


def test_predict(scene):
    done = Dialog("Predict", {"Predictors": scene, "Models": MODEL}).run()
    assert sorted(done.layers) == ["Mean (June scene)", "Total variance (June scene)"]
    mean, variance = (done.layers[name] for name in sorted(done.layers))
    close(read(mean.source()), read(STORED / "trained_mean.tif"))
    close(read(variance.source()), read(STORED / "trained_variance.tif"))
    assert_stretched(mean, "m", VALUES)
    assert_stretched(variance, "m²", UNCERTAINTY)
    assert "Predicting June scene with" in done.log


def test_predictlayers(scene):
    add_raster(shutil.copy(scene.source(), os.path.abspath("OUTPUT.tif")), "July")
    values = {"Predictors": ["June scene", "July"], "Models": MODEL}
    done = Dialog("Predict a list of layers", values).run()
    assert sorted(done.layers) == [
        "July_mean",
        "July_variance",
        "June scene_mean",
        "June scene_variance",
    ]
    close(read(done.layers["July_mean"].source()), read(STORED / "trained_mean.tif"))
    assert_stretched(done.layers["July_variance"], "m²", UNCERTAINTY)


def test_merge(maps):
    """Without the members' variances there is no total variance, and the defaults must still run."""
    add_raster(shutil.copy(maps[0].source(), os.path.abspath("b.tif")), "second")
    done = Dialog("Merge members", {"Members' means": ["height", "second"]}).run()
    assert list(done.layers) == ["Mean (scene)"]
    close(read(done.layers["Mean (scene)"].source()), read(maps[0].source()))
    assert_stretched(done.layers["Mean (scene)"], "m", VALUES)
    assert "no total variance" in done.log


def test_evaluate():
    add_raster(raster("MEAN.tif", [[1, 2, 3, 4]]), "my map")
    add_raster(raster("y.tif", [[3, 4, 5, 6]]), "truth")
    done = Dialog("Score a map", {"Means": ["my map"], "Label rasters": ["truth"]}).run()
    assert (done.layers, list(done.reports)) == ({}, ["Report"])
    assert "my map" in done.reports["Report"].read_text()
    [line] = [line for line in done.results["TEXT"].splitlines() if "RMSE" in line]
    assert line.split()[-1] == "2"


def test_zonal(maps):
    zones = core.QgsVectorLayer(f"Polygon?crs={maps[0].crs().authid()}", "zones", "memory")
    feature = core.QgsFeature()
    feature.setGeometry(core.QgsGeometry.fromRect(maps[0].extent()))
    zones.dataProvider().addFeature(feature)
    project.addMapLayer(zones)
    values = {"Mean": maps[0], "Total variance": maps[1], "Zones": zones}
    done = Dialog("Sum over polygons", values).run()
    assert (list(done.layers), list(done.reports)) == (["Zones with totals"], ["Report"])
    shown = done.layers["Zones with totals"]
    [row] = features(shown.source())
    assert row["mean"] == pytest.approx(np.nanmean(read(maps[0].source())), rel=1e-4)
    # Heights in metres have no total, so the means are shown.
    assert shown.renderer().classAttribute() == "mean"
    assert legend(shown)[-1].endswith(" m")


def test_composite():
    add_sample("year of scenes")
    names = [f"ndvi_2025-{month:02}-15" for month in range(1, 13)]
    shown = Dialog("Make a composite", {"Scenes": names}).run().layers["Composite"]
    stored = np.array([read(layer(name).source()) for name in names])
    close(read(shown.source()), np.ma.median(np.ma.masked_equal(stored, -128), 0) / 100)
    assert legend(shown)[0] == "NDVI"


def test_change():
    before, after = np.float32(read(STORED / "scene.tif")), np.float32(read(STORED / "scene.tif"))
    after[:, :8, :8] = after[:, 16:24, 16:24]
    dates = {
        f"Predictors {name}": add_raster(raster(f"{name}.tif", own), name)
        for name, own in (("before", before), ("after", after))
    }
    done = Dialog("Map change", {**dates, "Models": MODEL}).run()
    assert sorted(done.layers) == ["Change (after)", "Variance of the change (after)"]
    shown = done.layers["Change (after)"]
    _, low, high = legend(shown)
    assert float(low.split()[1].replace("−", "-")) == -float(high.split()[1]) < 0
    assert colours(shown) == ("#8c510a", "#01665e")
    assert np.nanmax(np.abs(read(shown.source())[:8, :8])) > 20 * np.nanmedian(
        np.abs(read(shown.source()))
    )


def test_uncertaintymap(maps):
    done = Dialog("Show value and uncertainty", {"Mean": maps[0], "Total variance": maps[1]}).run()
    [shown] = done.layers.values()
    assert len([line for line in legend(shown) if " m, standard deviation " in line]) == 12


def in_classes(name, codes):
    """A raster of codes, to which the user has given names and colours in QGIS."""
    shown = add_raster(raster(f"{name}.tif", codes), name)
    entries = [(1, QColor("blue"), "lake"), (2, QColor("lime"), "wood")]
    classes = [core.QgsPalettedRasterRenderer.Class(*own) for own in entries]
    shown.setRenderer(core.QgsPalettedRasterRenderer(shown.dataProvider(), 1, classes))
    return shown


def test_classtrain():
    band = np.random.default_rng(0).choice([10, 20], (40, 40)) + np.random.default_rng(1).random(
        (40, 40)
    )
    scene, _ = add_raster(raster("x.tif", band), "bands"), in_classes("truth", band // 10)
    done = Dialog("Train a classifier", {"Predictors": ["bands"], "Label rasters": ["truth"]}).run()
    assert (done.layers, list(done.reports)) == ({}, ["Report"])
    mapped = Dialog("Predict classes", {"Predictors": scene, "Models": done.results["MODEL"]}).run()
    shown = mapped.layers["Classes (bands)"]
    close(read(shown.source()), band // 10)
    assert [(own.label, own.color.name()) for own in shown.renderer().classes()] == [
        ("lake", "#0000ff"),
        ("wood", "#00ff00"),
    ]


def test_classpredict(scene):
    done = Dialog("Predict classes", {"Predictors": scene, "Models": STORED / "classes.onnx"}).run()
    assert sorted(done.layers) == ["Classes (June scene)", "Confidence (June scene)"]
    shown = done.layers["Classes (June scene)"]
    close(read(shown.source()), read(STORED / "classes_map.tif"))
    assert legend(shown)[-3:] == ["field", "scrub", "wood"]


def test_classevaluate():
    in_classes("mine", [[1, 1, 2, 2]]), in_classes("truth", [[1, 2, 2, 2]])
    done = Dialog("Score a class map", {"Class maps": ["mine"], "Label rasters": ["truth"]}).run()
    assert "75.0 %" in done.results["TEXT"]
    assert "wood" in done.reports["Report"].read_text()


def test_sample():
    mapped = in_classes("mine", 1 + (np.indices((40, 40))[0] < 2))
    done = Dialog("Draw a sample", {"Map": mapped, "Number of points": 40}).run()
    strata = [row["stratum"] for row in done.layers["Sample"].getFeatures()]
    assert (strata.count(1), strata.count(2)) == (30, 10)


def test_estimate():
    """The references are typed into the drawn layer, and are not saved."""
    mapped = in_classes("mine", 1 + (np.indices((40, 40))[0] < 20))
    points = Dialog("Draw a sample", {"Map": mapped, "Number of points": 40}).run().layers["Sample"]
    points.startEditing()
    lakes = [row.id() for row in points.getFeatures("stratum = 1")][:10]
    for row in points.getFeatures():
        points.changeAttributeValue(
            row.id(), points.fields().indexOf("reference"), "Lake" if row.id() in lakes else "wood"
        )
    done = Dialog(
        "Estimate from a sample", {"Map": mapped, "Sample": points, "Reference field": "reference"}
    ).run()
    points.rollBack()
    found = {row["name"]: row["area_ha"] for row in done.layers["Estimates"].getFeatures()}
    assert found == pytest.approx({"lake": 4, "wood": 12}, rel=0.002)
    assert list(done.reports) == ["Report"]


def test_stationtrain():
    add_sample("station")
    values = {"Table": layer("past_forecasts"), "Observation": "observation", "Date": "date"}
    done = Dialog("Learn to correct station forecasts", {**values, "Members": ["m1", "m2"]}).run()
    assert (done.layers, list(done.reports)) == ({}, ["Report"])
    assert "raw ensemble" in done.reports["Report"].read_text()
    assert "3,600 of 3,600 rows" in done.log


def test_stationpredict():
    table = project.addMapLayer(core.QgsVectorLayer(str(STORED / "forecasts.csv"), "tomorrow"))
    values = {"Table": table, "Model": STORED / "station.onnx"}
    done = Dialog("Correct station forecasts", values).run()
    assert list(done.layers) == ["Corrected forecasts"]
    shown = done.layers["Corrected forecasts"]
    expected = [float(row["mean"]) for row in features(STORED / "station.csv")]
    close([row["mean"] for row in shown.getFeatures()], expected)
    assert shown.temporalProperties().startField() == "date_time"


def test_distill(scene):
    done = Dialog("Distil an ensemble", {"Models": MODEL, "Predictors": ["June scene"]}).run()
    assert (done.layers, done.reports) == ({}, {})
    mapped = Dialog("Predict", {"Predictors": scene, "Models": done.results["MODEL"]}).run()
    errors = read(mapped.results["MEAN"]) - read(STORED / "trained_mean.tif")
    assert np.nanmean(errors**2) < 0.2**2 * np.nanmean(read(STORED / "trained_variance.tif"))


def test_importmodel(models):
    done = Dialog("Import a model", {"Model file or folder": models["shifted"]}).run()
    assert (done.layers, done.reports) == ({}, {})
    values = {"Predictors": add_raster(raster("a.tif", [[1, 2]]), "a")}
    mapped = Dialog("Predict", {**values, "Models": done.results["MODEL"]}).run()
    close(read(mapped.results["MEAN"]), [[3, 4]])


def test_modelinfo():
    done = Dialog("Describe a model", {"Model": MODEL}).run()
    assert (done.layers, list(done.reports)) == ({}, ["Report"])
    assert "trained.onnx" in done.reports["Report"].read_text()


def test_setup():
    """Its defaults would download gigabytes. `test_installed.py` installs without Training."""
    done = Dialog("Set up the engine", {"Only check the engine": True}).run()
    assert (done.layers, done.reports) == ({}, {})
    assert "Prediction runs on the" in done.log


def test_a_model_without_a_variance_runs_with_the_defaults(models):
    values = {"Predictors": add_raster(raster("a.tif", [[1, 2]]), "a"), "Models": models["bare"]}
    done = Dialog("Predict", values).run()
    assert list(done.layers) == ["Mean (a)"]
    close(read(done.layers["Mean (a)"].source()), [[1, 2]])
    assert "no total variance" in done.log


def test_a_message_names_parameters_and_layers_as_the_window_does(models):
    scene = add_raster(raster("MEAN.tif", [[[1]], [[2]]]), "Two bands")
    values = {"Predictors": scene, "Models": models["identity"]}
    log = Dialog("Predict", values).start().wait().log
    assert "Two bands has 2 bands; identity.onnx needs 1. Say in “Bands” which to use" in log
    log = Dialog("Predict", {**values, "Mean": Path("MEAN.tif")}).start().wait().log
    assert "MEAN.tif is an input of this job" in log


def test_a_failed_job_does_not_show_an_older_file_as_its_result(models):
    values = {"Predictors": raster("two.tif", [[[1]], [[2]]]), "Models": models["identity"]}
    failed = Dialog("Predict", {**values, "Mean": raster("old.tif", [[7]])}).start().wait()
    assert (failed.succeeded, failed.layers) == (False, {})
    assert "not correctly generated" not in failed.log


def test_a_batch():
    names = "june", "july", "august"
    for name in names:
        add_raster(shutil.copy(STORED / "scene.tif", os.path.abspath(f"{name}.tif")), name)
    dialog = BatchAlgorithmDialog(algorithm("Predict"), window)
    dialog.show()
    panel, context = dialog.mainWidget(), dialog.processingContext()
    columns = panel.parameter_to_column
    panel.addRow(len(names) - panel.batchRowCount())
    shutil.copy(MODEL, "height.onnx")
    outputs = [panel.tblParameters.cellWidget(row, columns["MEAN"]) for row in (1, 2, 3)]
    for row, name, output in zip(panel.wrappers, names, outputs, strict=True):
        row[columns["INPUT"]].setParameterValue(layer(name).id(), context)
        row[columns["MODELS"]].setParameterValue(["height.onnx"], context)
        if hasattr(output, "setTemporaryOutput"):  # which QGIS 3.40 lacks
            output.setTemporaryOutput(False)
        output.setValue(f"{name}_height.tif")
    panel.checkLoadLayersOnCompletion.setChecked(True)
    dialog.resize(1200, 360)
    picture(dialog, "batch.png")
    for output in outputs:
        output.setValue(os.path.abspath(output.getValue()))
    dialog.runButton().click()
    log = dialog.findChild(QTextEdit, "txtLog")
    wait_until(lambda: "Batch execution completed" in log.toPlainText(), 120)
    for name in names:
        shown = layer(f"{name}_height")
        assert Path(shown.source()).name == f"{name}_height.tif"
        close(read(shown.source()), read(STORED / "trained_mean.tif"))
        assert_stretched(shown, "m", VALUES)
