"""Use the QGIS window as a person does: fields are found by their labels, and buttons are pressed."""

import os
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import processing
from processing.core.ProcessingResults import resultsList
from qgis import core, utils
from qgis.PyQt.QtCore import QEventLoop, Qt, QTimer
from qgis.PyQt.QtGui import QImage
from qgis.PyQt.QtWidgets import (
    QCheckBox,
    QDialogButtonBox,
    QDockWidget,
    QListView,
    QMenu,
    QPushButton,
    QTextEdit,
    QToolButton,
)

iface, project = utils.iface, core.QgsProject.instance()
window = iface.mainWindow()
PICTURES = os.environ.get("PICTURES") and Path(os.environ["PICTURES"]).resolve()
TEMPORARY = core.QgsProcessing.TEMPORARY_OUTPUT


def pause(seconds):
    """Let the window work for a while."""
    loop = QEventLoop()
    QTimer.singleShot(int(1000 * seconds), loop.quit)
    loop.exec()


def wait_until(condition, seconds=900):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        pause(0.02)


def button(widget, text):
    return next(b for b in widget.findChildren(QPushButton) if b.text().replace("&", "") == text)


def layer(name):
    [found] = project.mapLayersByName(name)
    return found


def add_raster(path, name):
    return project.addMapLayer(core.QgsRasterLayer(str(path), name))


def add_sample(name):
    [menu] = [own for own in iface.pluginMenu().findChildren(QMenu) if own.title() == "TerraSigma"]
    next(action for action in menu.actions() if name in action.text()).trigger()


def algorithm(title):
    provider = core.QgsApplication.processingRegistry().providerById("terrasigma")
    [found] = [own for own in provider.algorithms() if own.displayName() == title]
    return found.create()


class Dialog:
    """An algorithm's dialog, opened by its title in the Toolbox."""

    def __init__(self, title, values=None):
        self.widget = processing.createAlgorithmDialog(algorithm(title).id())
        self.widget.show()
        self.widget.resize(900, 700)
        self.succeeded = None
        self.widget.algorithmFinished.connect(self._finished)
        for label, value in (values or {}).items():
            self.fill(label, value)

    def _finished(self, succeeded, results):
        self.succeeded, self.results = succeeded, results

    def _field(self, label):
        definitions = self.widget.algorithm().parameterDefinitions()
        [definition] = [own for own in definitions if own.description() == label]
        return self.widget.mainWidget().wrappers[definition.name()]

    def fill(self, label, value):
        """A list is ticked, in its order, in the panel that the field's button opens."""
        field = self._field(label)
        if not isinstance(value, list):
            value = os.path.abspath(value) if isinstance(value, Path) else value
            field.setParameterValue(value, self.widget.processingContext())
            return
        field.wrappedWidget().findChild(QToolButton).click()
        [view] = [own for own in self.widget.findChildren(QListView) if own.isVisible()]
        model = view.model()
        for name in value:
            texts = [model.item(row).text().partition(" [")[0] for row in range(model.rowCount())]
            [item] = model.takeRow(texts.index(name))
            model.appendRow(item)
            item.setCheckState(Qt.CheckState.Checked)
        buttons = view.parent().findChild(QDialogButtonBox)
        buttons.button(QDialogButtonBox.StandardButton.Ok).click()
        pause(0.02)

    def open_after_running(self, label):
        """The box "Open output file after running algorithm" of an output."""
        return self._field(label).wrappedWidget().findChild(QCheckBox)

    @property
    def log(self):
        return self.widget.findChild(QTextEdit, "txtLog").toPlainText()

    def start(self):
        self._before = set(project.mapLayers()), len(resultsList.getResults())
        self.succeeded = None
        self.widget.runButton().click()
        assert [item.text() for item in self.widget.messageBar().items()] == []
        return self

    def wait(self):
        """Wait for the job to end. `layers` and `reports` then hold what has appeared, by name."""
        ticks = [time.monotonic()]
        while self.succeeded is None:
            ticks.append(time.monotonic())
            assert ticks[-1] < ticks[0] + 900, self.log
            pause(0.02)
            # The dialog gives no signal where it cannot load a result.
            assert self.succeeded is not None or not self.widget.runButton().isEnabled(), self.log
        self.longest_pause = max((b - a for a, b in pairwise(ticks)), default=0)
        """For how many seconds the window did not answer while the job ran."""
        pause(0.1)
        nodes = project.layerTreeRoot().findLayers()
        self.layers = {n.name(): n.layer() for n in nodes if n.layerId() not in self._before[0]}
        self.reports = {
            r.name: Path(r.filename) for r in resultsList.getResults()[self._before[1] :]
        }
        return self

    def run(self):
        self.start().wait()
        assert self.succeeded, self.log
        self.widget.close()
        return self


def legend(shown):
    """The lines below a layer's name in the legend of a print layout. A ramp gives its two ends."""
    layout = core.QgsPrintLayout(project)
    item = core.QgsLayoutItemLegend(layout)
    layout.addLayoutItem(item)
    model, lines = item.model(), []
    for node in model.layerLegendNodes(model.rootGroup().findLayer(shown)):
        if isinstance(node, core.QgsColorRampLegendNode):
            shader, settings = shown.renderer().shader().rasterShaderFunction(), node.settings()
            lines += [
                settings.numericFormat().formatDouble(end, core.QgsNumericFormatContext())
                + settings.suffix()
                for end in (shader.minimumValue(), shader.maximumValue())
            ]
        else:
            lines.append(node.data(Qt.ItemDataRole.DisplayRole))
    return lines


def colours(shown):
    """The first and the last colour of a raster's ramp."""
    items = shown.renderer().shader().rasterShaderFunction().colorRampItemList()
    return items[0].color.name(), items[-1].color.name()


def picture(widget, name):
    """Save a screenshot for the manual, if they are wanted."""
    if PICTURES:
        pause(1.5)
        widget.grab().save(str(PICTURES / name), quality=85 if "jpg" in name else -1)


def picture_of_map(name, *visible):
    """Save a screenshot of the window, with only these layers on the map."""
    if not PICTURES:
        return
    for node in project.layerTreeRoot().findLayers():
        node.setItemVisibilityChecked(node.layer() in visible)
        node.setExpanded(node.layer() in visible)
    iface.messageBar().clearWidgets()
    iface.statusBarIface().clearMessage()
    for dock in window.findChildren(QDockWidget):
        if dock.windowTitle() in ("Browser", "Results Viewer"):
            dock.hide()
    pause(0.5)
    iface.setActiveLayer(visible[-1])
    iface.zoomToActiveLayer()
    picture(window, name)


def picture_of_report(name, page):
    """Save a screenshot of a report in a browser."""
    if not PICTURES:
        return
    shot = os.path.abspath("page.png")
    options = ["--headless", "--hide-scrollbars", "--window-size=1200,1500", "--no-first-run"]
    options += ["--user-data-dir=browser", f"--screenshot={shot}"]
    for part in ("gpu", "background-networking", "component-update", "sync"):
        options.append(f"--disable-{part}")
    if os.geteuid() == 0:
        options.append("--no-sandbox")
    subprocess.run(["chromium", *options, page.as_uri()], check=True, capture_output=True)
    QImage(shot).save(str(PICTURES / name), quality=85)
