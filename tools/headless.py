"""Start QGIS without a window, with Processing and the plugin. Run it with QGIS's Python."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from qgis import utils
from qgis.core import QgsApplication

SAMPLE = Path(__file__).resolve().parent.parent / "resources" / "sample"
_running: list[Any] = []


def start(profile: Path) -> None:
    """The plugin is the one in the `profile`, or else the one in QGIS_PLUGINPATH."""
    os.environ["QGIS_CUSTOM_CONFIG_PATH"] = str(profile)
    application = QgsApplication([], False, str(profile))
    _running.append(application)
    application.initQgis()
    folders = [str(profile / "python" / "plugins"), os.environ.get("QGIS_PLUGINPATH", "")]
    utils.plugin_paths = [*filter(os.path.isdir, folders)]
    sys.path[:0] = utils.plugin_paths

    from processing.core.Processing import Processing

    Processing.initialize()
    _running.append(__import__("terrasigma").classFactory(None))
    _running[-1].initProcessing()
