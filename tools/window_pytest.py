"""The script that `window.py` gives to QGIS. It runs pytest once the window is up, and exits."""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from qgis import core, utils
from qgis.PyQt.QtCore import QTimer


def run_tests() -> None:
    iface: Any = utils.iface
    project: Any = core.QgsProject.instance()
    order = json.loads(os.environ["WINDOW_TESTS"])
    try:
        exit_code = importlib.import_module("pytest").main(order["arguments"])
        Path(order["outcome"]).write_text(str(int(exit_code)))
    finally:
        project.clear()
        iface.actionExit().trigger()


sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
sys.excepthook = sys.__excepthook__  # QGIS's own would open a dialog, and wait for a click
QTimer.singleShot(1000, run_tests)
