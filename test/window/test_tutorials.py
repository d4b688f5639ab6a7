"""The tutorials, step by step as the manual words them. They also give the manual's pictures."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
from headless import SAMPLE
from in_qgis import TRUE_CHANGE, read
from in_window import (
    PICTURES,
    TEMPORARY,
    Dialog,
    add_sample,
    algorithm,
    button,
    colours,
    iface,
    layer,
    legend,
    pause,
    picture,
    picture_of_map,
    picture_of_report,
    project,
    wait_until,
    window,
)
from processing.modeler.ModelerDialog import ModelerDialog
from processing.modeler.ModelerParametersDialog import ModelerParametersDialog
from qgis import core, utils
from qgis.PyQt.QtCore import QDateTime, QSize, Qt
from qgis.PyQt.QtWidgets import QApplication, QDockWidget, QTextEdit

IN_TIME = {} if PICTURES else {"Time limit in minutes": 0.6}
"""The one step that the manual does not have. It keeps the tests short on a slow machine."""
BRIEFLY = {} if PICTURES else {"Time limit in minutes": 0.25, "Members": 2}


def drawn(*layers):
    """The map of these layers, the first on top, as an array of (row, column, colour)."""
    settings = core.QgsMapSettings()
    settings.setLayers(list(layers))
    settings.setDestinationCrs(layers[-1].crs())
    settings.setExtent(layers[-1].extent())
    settings.setOutputSize(QSize(400, 400))
    job = core.QgsMapRendererSequentialJob(settings)
    job.start(), job.waitForFinished()
    image = job.renderedImage()
    pixels = image.constBits().asstring(image.sizeInBytes())
    return np.frombuffer(pixels, np.uint8).reshape(400, 400, 4)


def labels(shown):
    expression = core.QgsExpression(shown.labeling().settings().fieldName)
    context = core.QgsExpressionContext()
    return [context.setFeature(row) or expression.evaluate(context) for row in shown.getFeatures()]


def test_the_first_start_offers_the_set_up(monkeypatch):
    monkeypatch.delenv("TERRASIGMA_PYTHON")
    utils.reloadPlugin("terrasigma")  # as an update does
    toolbox = window.findChild(QDockWidget, "ProcessingToolbox")
    toolbox.show()
    toolbox.searchBox.setText("terrasigma")
    picture(window, "toolbox.png")
    button(iface.messageBar(), "Set up…").click()
    windows = [own for own in QApplication.topLevelWidgets() if own.isVisible()]
    [setup] = [own for own in windows if "the engine" in own.windowTitle().lower()]
    assert setup.algorithm().id() == "terrasigma:setup"
    picture(setup, "setup.png")
    setup.close(), toolbox.hide()


def cancel_after_some_steps(training):
    training.start()
    wait_until(lambda: "Step " in training.log or training.succeeded is not None)
    training.widget.cancelButton().click()
    pressed = time.monotonic()
    wait_until(training.widget.runButton().isEnabled)
    assert time.monotonic() - pressed < 2
    assert (training.wait().reports, os.listdir()) == ({}, [])
    training.widget.resize(900, 280)
    pause(0.2)
    scroll = training.widget.findChild(QTextEdit, "txtLog").verticalScrollBar()
    scroll.setValue(scroll.maximum())
    picture(training.widget, "cancel.png")


def test_biomass_per_district():
    add_sample("biomass")
    image, districts, plots = layer("predictors"), layer("districts"), layer("plots")
    assert (drawn(plots, districts, image) == drawn(image)).all(axis=2).mean() > 0.8
    picture_of_map("biomass_sample.jpg", plots, districts, image)

    stack = Dialog("Stack bands", {"Rasters": ["predictors", "B11", "B12"]}).run().layers["Stack"]
    names = [stack.bandName(band) for band in range(1, stack.bandCount() + 1)]
    assert [name.partition(": ")[2] for name in names] == ["B02", "B03", "B04", "B08", "B11", "B12"]
    assert stack.rasterUnitsPerPixelX() == 10

    training = Dialog(
        "Train an ensemble",
        {
            "Predictors": ["Stack"],
            "Label points or plots": plots,
            "Label field": ["biomass"],
            "Units": "Mg/ha",
            "Model": Path("biomass.onnx"),
            **IN_TIME,
        },
    )
    picture(training.widget, "train.png")
    cancel_after_some_steps(training)
    training.run()
    assert "Going on from step" in training.log
    assert "plots: 600 of 600 features are used" in training.log
    assert "error bars" in training.reports["Report"].read_text()
    assert training.longest_pause < 1

    values = {"Predictors": stack, "Models": Path("biomass.onnx"), "Standard deviation": TEMPORARY}
    mapped = Dialog("Predict", values).run()
    assert "Predicting Stack with 5 members" in mapped.log
    assert len(mapped.layers) == 3
    if core.Qgis.versionInt() >= 34400:  # QGIS 3.40 reverses the order above a selected layer.
        assert next(iter(mapped.layers)) == "Mean (Stack)"
    mean, variance, sd = (
        mapped.layers[f"{name} (Stack)"]
        for name in ("Mean", "Total variance", "Standard deviation")
    )
    assert [legend(own)[0] for own in (mean, sd)] == ["biomass mean", "biomass sd"]
    assert [legend(own)[2].split(" ")[::2] for own in (mean, variance, sd)] == [
        ["≥", "Mg/ha"],
        ["≥", "(Mg/ha)²"],
        ["≥", "Mg/ha"],
    ]
    assert read(mean.source()).min() >= 0
    picture_of_map("biomass.jpg", mean)

    values = {"Mean": mean, "Total variance": variance, "Zones": districts}
    totals = Dialog("Sum over polygons", values).run().layers["Zones with totals"]
    rows = list(totals.getFeatures())
    expected = np.mean([plot["biomass"] for plot in plots.getFeatures()]) * 2500
    assert sum(row["total"] for row in rows) == pytest.approx(expected, rel=0.1)
    assert totals.renderer().classAttribute() == "total"
    assert [line.split()[-1] for line in legend(totals)] == ["Mg"] * 5
    assert totals.attributeAlias(totals.fields().indexOf("total_sd")) == "total_sd (Mg)"
    for row, label in zip(rows, labels(totals), strict=True):
        total, sign, error, units = label.replace(",", "").split()
        assert (sign, units) == ("±", "Mg")
        found = [float(total), float(error)]
        assert found == pytest.approx([row["total"], row["total_sd"]], abs=0.3 * row["total_sd"])
    picture_of_map("biomass_totals.png", totals)
    table = iface.showAttributeTable(totals)
    table.resize(1100, 290)
    picture(table, "biomass_table.png")
    table.close()


def test_the_biomass_workflow_and_its_steps_in_the_model_builder():
    add_sample("biomass")
    values = {
        "Bands": ["predictors", "B11", "B12"],
        "Field plots": layer("plots"),
        "Biomass field": ["biomass"],
        "Districts": layer("districts"),
    }
    dialog = Dialog("Biomass per district", values)
    picture(dialog.widget, "biomass_dialog.png")
    dialog.fill("Time limit in minutes", 0.25)
    shown = dialog.run().layers
    assert sorted(shown) == ["Biomass", "Standard deviation", "Totals"]
    assert list(dialog.reports) == ["Training report"]
    assert legend(shown["Biomass"])[2].endswith(" Mg/ha")
    assert shown["Totals"].renderer().classAttribute() == "total"

    builder = ModelerDialog.create(algorithm("Biomass per district"))
    builder.resize(1280, 640)
    builder.show()
    picture(builder, "model_builder.png")
    predict = algorithm("Predict")
    step = ModelerParametersDialog(predict, builder.model(), "predict")
    step.show()
    step.resize(700, 560)
    picture(step, "model_builder_step.png")
    [source] = step.createAlgorithm().parameterSources()["MODELS"]
    assert (source.outputChildId(), source.outputName()) == ("train", "MODEL")
    step.close(), builder.close()


@pytest.mark.parametrize("sample", ["land cover", "year of scenes"])
def test_land_cover(sample):
    add_sample(sample)
    if sample == "land cover":
        scene = layer("predictors")
    else:
        names = [f"ndvi_2025-{month:02}-15" for month in range(1, 13)]
        scene = (
            Dialog("Make a composite", {"Scenes": names, "Method": "series"})
            .run()
            .layers["Composite"]
        )
        assert scene.bandName(6).endswith("NDVI_jun")
    values = {
        "Predictors": [scene.name()],
        "Label polygons or points": layer("land_cover"),
        "Class field": "class",
        "Model": Path("cover.onnx"),
        **BRIEFLY,
    }
    assert "marsh" in Dialog("Train a classifier", values).run().reports["Report"].read_text()
    mapped = Dialog("Predict classes", {"Predictors": scene, "Models": Path("cover.onnx")}).run()
    shown = mapped.layers[f"Classes ({scene.name()})"]
    assert legend(shown)[-5:] == ["bare soil", "crops", "forest", "marsh", "water"]
    codes = read(shown.source())
    step = 512 // len(codes)
    assert (codes[430 // step, 160 // step], codes[150 // step, 490 // step]) == (3, 5)
    if sample == "land cover":
        picture_of_map("land_cover.jpg", shown)


def test_what_the_district_lost():
    add_sample("change")
    values = {
        "Predictors": ["predictors"],
        "Label points or plots": layer("plots"),
        "Label field": ["biomass"],
        "Units": "Mg/ha",
        **BRIEFLY,
    }
    model = Dialog("Train an ensemble", values).run().results["MODEL"]
    values = {
        "Predictors before": layer("predictors"),
        "Predictors after": layer("predictors_later"),
    }
    mapped = Dialog("Map change", {**values, "Models": model}).run().layers
    change, variance = (mapped[name] for name in sorted(mapped))
    values = {"Mean": change, "Total variance": variance, "Zones": layer("districts")}
    totals = Dialog("Sum over polygons", values).run().layers["Zones with totals"]
    mapped_total = sum(row["total"] for row in totals.getFeatures())
    assert mapped_total == pytest.approx(
        np.nansum(read(change.source())[6:-6, 6:-6]) / 100, rel=0.01
    )
    picture_of_map("change.jpg", layer("districts"), change)
    values = {"Map": change, "Sample": layer("remeasured"), "Reference field": "change"}
    done = Dialog("Estimate from a sample", {**values, "Zones": layer("districts")}).run()
    plots, _, assisted, *_ = done.layers["Estimates"].getFeatures()
    assert assisted["total_low"] < TRUE_CHANGE < assisted["total_high"]
    assert assisted["total_se"] < 0.5 * plots["total_se"]


def test_rain_from_a_satellite():
    add_sample("rain")
    values = {"Predictors": ["satellite"], "Label rasters": ["radar_west"]}
    training = Dialog("Train an ensemble", {**values, "Model": Path("rain.onnx"), **IN_TIME}).run()
    assert "quantile, at least 0" in training.log

    values = {
        "Predictors": layer("satellite"),
        "Models": Path("rain.onnx"),
        "Thresholds": "0.1, 10",
        "Probability of exceedance": TEMPORARY,
    }
    mapped = Dialog("Predict", values).run().layers
    assert len(mapped) == 3
    chances = mapped["Probability of exceedance (satellite)"]
    assert legend(chances) == ["P(rain >= 0.1)", "0", "1"]
    assert colours(chances) == ("#f7fbff", "#08306b")
    radar = read(SAMPLE / "radar_east.tif")
    said = read(chances.source())[0][~np.isnan(radar)] > 0.5
    assert (said == (radar[~np.isnan(radar)] >= 0.1)).mean() > 0.9
    picture_of_map("rain.jpg", chances)
    heavy = chances.renderer().clone()
    heavy.setInputBand(2)
    chances.setRenderer(heavy)
    assert legend(chances) == ["P(rain >= 10)", "0", "1"]

    values = {
        "Means": ["Mean (satellite)"],
        "Total variances": ["Total variance (satellite)"],
        "Probabilities of exceedance": [chances.name()],
        "Label rasters": ["radar_east"],
        "Other products": ["other_product"],
    }
    report = Dialog("Score a map", values).run().reports["Report"]
    assert "Scores of Mean (satellite)" in report.read_text()
    assert "other_product" in report.read_text()
    picture_of_report("rain_report.jpg", report)


def test_calibrated_forecasts_at_stations():
    add_sample("station")
    values = {
        "Table": layer("past_forecasts"),
        "Observation": "observation",
        "Date": "date",
        "Station": "station",
        "Members": [f"m{number}" for number in range(1, 6)],
        "Further predictors": ["cloud"],
        "Model": Path("temperature.onnx"),
    }
    report = Dialog("Learn to correct station forecasts", values).run().reports["Report"]
    assert "Correction of past_forecasts" in report.read_text()
    picture_of_report("stations_report.jpg", report)

    values = {"Table": layer("new_forecasts"), "Model": Path("temperature.onnx"), "Thresholds": "5"}
    done = Dialog("Correct station forecasts", values).run()
    shown = done.layers["Corrected forecasts"]
    assert shown.fields().names()[-7:] == ["mean", "sd", "q05", "q50", "q95", "p_ge_5", "date_time"]
    inside = [row["q05"] <= float(row["observation"]) <= row["q95"] for row in shown.getFeatures()]
    assert 0.8 < np.mean(inside) < 0.98
    assert "CRPS" in done.log
    assert (shown.renderer().classAttribute(), len(legend(shown))) == ("mean", 5)

    panel = next(own for own in window.findChildren(QDockWidget) if "Temporal" in own.windowTitle())
    panel.show()
    slider = iface.mapCanvas().temporalController()
    day = QDateTime.fromString("2026-05-01T00:00:00Z", Qt.DateFormat.ISODate)
    slider.setNavigationMode(core.Qgis.TemporalNavigationMode.Animated)
    slider.setTemporalExtents(core.QgsDateTimeRange(day, day.addDays(5)))
    slider.setFrameDuration(core.QgsInterval(1, core.Qgis.TemporalUnit.Days))
    context = core.QgsVectorLayerTemporalContext()
    context.setLayer(shown)
    today = shown.temporalProperties().createFilterString(
        context, iface.mapCanvas().temporalRange()
    )
    assert len(list(shown.getFeatures(today))) == 30
    assert project.crs() == shown.crs()
    picture_of_map("stations.png", shown)
    panel.hide()
