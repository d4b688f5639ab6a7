"""These tests run inside the QGIS window, which `tools/window.py` starts."""

import sys
import traceback

import pytest
from in_window import iface, pause, project, window
from qgis import gui
from qgis.PyQt.QtCore import QRect, QTimer
from qgis.PyQt.QtWidgets import QApplication, QMessageBox


@pytest.fixture(autouse=True)
def _new_project(monkeypatch):
    """A test fails if Python raises an error in the window, or if a message box opens."""
    surprises = []

    def close_message_box():
        if isinstance(box := QApplication.activeModalWidget(), QMessageBox):
            surprises.append(box.text())
            box.reject()

    def note_error(*error):
        surprises.append("".join(traceback.format_exception(*error)))

    monkeypatch.setattr(sys, "excepthook", note_error)
    watch = QTimer(interval=500, timeout=close_message_box)
    watch.start()
    iface.newProject()
    window.setGeometry(QRect(0, 0, 1280, 760))
    yield
    for dialog in window.findChildren(gui.QgsProcessingAlgorithmDialogBase):
        dialog.cancelButton().click()
        dialog.close()
    project.clear()
    pause(0.1)
    watch.stop()
    assert surprises == []
