"""What `window.py` does in the QGIS window. Each step yields what it waits for."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import processing
from processing.core.ProcessingResults import resultsList
from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog
from processing.modeler.ModelerDialog import ModelerDialog
from processing.modeler.ModelerParametersDialog import ModelerParametersDialog
from qgis import core, utils
from qgis.PyQt.QtCore import QDateTime, QRect, Qt, QTimer
from qgis.PyQt.QtGui import QImage
from qgis.PyQt.QtWidgets import QApplication, QDockWidget, QMenu, QPushButton, QTextEdit

Steps = Iterator[Callable[[], object]]
LONGEST_PAUSE = 1.0
"""In seconds: for how long the window may not answer while a job runs."""

iface: Any = utils.iface
project: Any = core.QgsProject.instance()
registry: Any = core.QgsApplication.processingRegistry()
window, pauses = iface.mainWindow(), list[float]()


def wait(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def picture(widget: Any, name: str) -> Steps:
    yield wait(1.5)
    widget.grab().save(str(Path(os.environ["PICTURES"], name)), quality=85 if "jpg" in name else -1)


def layer(name: str) -> Any:
    return next(own for own in project.mapLayers().values() if own.name().startswith(name))


def add_sample(name: str) -> Steps:
    iface.newProject()
    [menu] = [own for own in iface.pluginMenu().findChildren(QMenu) if own.title() == "TerraSigma"]
    next(action for action in menu.actions() if name in action.text()).trigger()
    yield wait(1)


def button(widget: Any, text: str) -> Any:
    return next(b for b in widget.findChildren(QPushButton) if b.text().replace("&", "") == text)


def dialog_for(name: str, **values: Any) -> Any:
    dialog = processing.createAlgorithmDialog(f"terrasigma:{name}", values)
    dialog.resize(900, 700)
    dialog.show()
    return dialog


def finished(dialog: Any) -> Steps:
    """Press Run, and time the window's pauses until the job has ended."""
    ended: list[bool] = []
    dialog.algorithmFinished.connect(lambda succeeded, _: ended.append(succeeded))
    dialog.runButton().click()
    ticks = [time.monotonic()]

    def tick() -> bool:
        ticks.append(time.monotonic())
        if not ended:  # after that, QGIS is loading the results
            pauses.append(ticks[-1] - ticks[-2])
        return bool(ended)

    yield tick
    if not ended[0]:
        raise RuntimeError(dialog.findChild(QTextEdit, "txtLog").toPlainText())


def show(name: str, *visible: str) -> Steps:
    """The map with only these layers, the first on top."""
    root = project.layerTreeRoot()
    root.setHasCustomLayerOrder(True)
    root.setCustomLayerOrder([layer(own) for own in visible])
    for node in root.findLayers():
        node.setItemVisibilityChecked(node.layer() in root.customLayerOrder())
        node.setExpanded(node.itemVisibilityChecked())
    iface.messageBar().clearWidgets()
    for dock in window.findChildren(QDockWidget):
        if dock.windowTitle() in ("Browser", "Results Viewer"):
            dock.hide()
    yield wait(0.5)
    iface.setActiveLayer(layer(visible[0]))
    iface.zoomToActiveLayer()
    yield from picture(window, name)


def report(name: str) -> None:
    """The last one, in a browser."""
    page, shot = Path(resultsList.getResults()[-1].filename), os.path.abspath("page.png")
    options = [
        "--headless",
        "--no-sandbox",
        "--hide-scrollbars",
        "--window-size=1200,1500",
        "--no-first-run",
    ]
    options += [
        f"--disable-{name}" for name in ("gpu", "background-networking", "component-update", "sync")
    ]
    command = [
        "chromium",
        *options,
        "--user-data-dir=browser",
        f"--screenshot={shot}",
        page.as_uri(),
    ]
    subprocess.run(command, check=True, capture_output=True)
    QImage(shot).save(str(Path(os.environ["PICTURES"], name)), quality=85)


def first_start() -> Steps:
    iface.newProject()
    window.setGeometry(QRect(0, 0, 1280, 760))
    toolbox = window.findChild(QDockWidget, "ProcessingToolbox")
    toolbox.show()
    toolbox.searchBox.setText("terrasigma")
    yield from picture(window, "toolbox.png")
    button(iface.messageBar(), "Set up…").click()
    [setup] = [w for w in QApplication.topLevelWidgets() if "the engine" in w.windowTitle().lower()]
    yield from picture(setup, "setup.png")
    setup.close()
    toolbox.hide()
    utils.reloadPlugin("terrasigma")  # as an update does
    os.environ["TERRASIGMA_PYTHON"] = os.environ["ENGINE"]


def biomass() -> Steps:
    yield from add_sample("biomass")
    bands = [layer(name).id() for name in ("predictors", "B11", "B12")]
    dialog = dialog_for(
        "Biomass per district",
        BANDS=bands,
        PLOTS=layer("plots"),
        FIELD=["biomass"],
        DISTRICTS=layer("districts"),
    )
    yield from picture(dialog, "biomass_dialog.png")
    yield from finished(dialog)
    dialog.close()
    yield from show("biomass.jpg", "Biomass")
    table = iface.showAttributeTable(layer("Totals"))
    table.resize(1000, 290)
    yield from picture(table, "biomass_totals.png")
    table.close()


def train_and_cancel() -> Steps:
    dialog = dialog_for(
        "train",
        INPUTS=[layer("predictors").id()],
        POINTS=layer("plots"),
        FIELD=["biomass"],
        UNITS="Mg/ha",
    )
    yield from picture(dialog, "train.png")
    dialog.runButton().click()
    yield wait(15)
    dialog.cancelButton().click()
    pressed = time.monotonic()
    yield dialog.runButton().isEnabled
    print(f"Cancel took {time.monotonic() - pressed:.2f} s.")
    if time.monotonic() - pressed > 2:
        raise RuntimeError("Cancel took too long.")
    dialog.resize(900, 330)
    yield wait(0.5)
    log = dialog.findChild(QTextEdit, "txtLog").verticalScrollBar()
    log.setValue(log.maximum())
    yield from picture(dialog, "cancel.png")
    dialog.close()


def model_builder() -> Steps:
    builder = ModelerDialog.create(registry.createAlgorithmById("terrasigma:Biomass per district"))
    builder.resize(1280, 640)
    builder.show()
    yield from picture(builder, "model_builder.png")
    step = ModelerParametersDialog(
        registry.algorithmById("terrasigma:predict"), builder.model(), "predict"
    )
    step.show()
    step.resize(700, 560)
    yield from picture(step, "model_builder_step.png")
    [source] = step.createAlgorithm().parameterSources()["MODELS"]
    if (source.outputChildId(), source.outputName()) != ("train", "MODEL"):
        raise RuntimeError("The step's dialog has lost the trained model.")
    step.close()
    builder.close()


def rain() -> Steps:
    yield from add_sample("rain")
    lists = {"RADAR": "radar_west", "CHECK": "radar_east", "PRODUCTS": "other_product"}
    dialog = dialog_for(
        "Rain from satellite",
        CHANNELS=layer("satellite"),
        **{k: [layer(v).id()] for k, v in lists.items()},
    )
    yield from finished(dialog)
    dialog.close()
    yield from show("rain.jpg", "Probabilities")
    report("rain_report.jpg")


def batch() -> Steps:
    names = "june", "july", "august"
    iface.newProject()
    project.addMapLayers(
        [core.QgsRasterLayer(shutil.copy("scene.tif", f"{n}.tif"), n) for n in names]
    )
    dialog = BatchAlgorithmDialog(registry.createAlgorithmById("terrasigma:predict"), window)
    dialog.show()
    panel, context = dialog.mainWidget(), dialog.processingContext()
    outputs = []
    panel.addRow(len(names) - panel.batchRowCount())
    for number, name in enumerate(names):
        for key, value in (("INPUT", layer(name).id()), ("MODELS", ["trained.onnx"])):
            panel.wrappers[number][panel.parameter_to_column[key]].setParameterValue(value, context)
        output = panel.tblParameters.cellWidget(number + 1, panel.parameter_to_column["MEAN"])
        output.setTemporaryOutput(False)
        output.setValue(f"{name}_height.tif")
        outputs.append(output)
    dialog.resize(1200, 360)
    yield from picture(dialog, "batch.png")
    for output in outputs:
        output.setValue(os.path.abspath(output.getValue()))
    dialog.runButton().click()
    log = dialog.findChild(QTextEdit, "txtLog")
    yield lambda: "Batch execution completed" in log.toPlainText()
    if len(list(Path().glob("*_height.tif"))) < len(names):
        raise RuntimeError(log.toPlainText())
    dialog.close()


def stations() -> Steps:
    yield from add_sample("station")
    tables = {"PAST": layer("past_forecasts"), "NEW": layer("new_forecasts")}
    dialog = dialog_for(
        "Calibrate station forecasts",
        **tables,
        MEMBER_FIELDS=[f"m{n}" for n in range(1, 6)],
        PREDICTOR_FIELDS=["cloud"],
        THRESHOLDS="5",
    )
    yield from finished(dialog)
    dialog.close()
    next(d for d in window.findChildren(QDockWidget) if "Temporal" in d.windowTitle()).show()
    slider, day = (
        iface.mapCanvas().temporalController(),
        QDateTime.fromString("2026-05-01T00:00:00Z", Qt.DateFormat.ISODate),
    )
    slider.setNavigationMode(core.Qgis.TemporalNavigationMode.Animated)
    slider.setTemporalExtents(core.QgsDateTimeRange(day, day.addDays(5)))
    slider.setFrameDuration(core.QgsInterval(1, core.Qgis.TemporalUnit.Days))
    yield from show("stations.png", "Corrected")
    report("stations_report.jpg")


def everything() -> Steps:
    for part in (first_start, biomass, train_and_cancel, model_builder, rain, batch, stations):
        print(part.__name__, flush=True)
        yield from part()
    print(f"The window's longest pause while a job ran was {max(pauses):.2f} s.")
    if max(pauses) < LONGEST_PAUSE:
        Path("passed").touch()


def advance(steps: Steps, is_ready: Callable[[], object]) -> None:
    try:
        is_ready = next(steps) if is_ready() else is_ready
    except Exception as error:
        if not isinstance(error, StopIteration):
            traceback.print_exc()
        project.clear()
        iface.actionExit().trigger()
    else:
        QTimer.singleShot(20, lambda: advance(steps, is_ready))


sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
sys.excepthook = lambda *error: (traceback.print_exception(*error), os._exit(1))  # not a dialog
advance(everything(), wait(3))
