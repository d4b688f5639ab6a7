"""The Processing provider, which lists the algorithms and the example workflows.

It also adds the setting in which the user can name another Python for the engine.
"""

from __future__ import annotations

import importlib
from typing import Any

from qgis import core
from qgis.core import QgsProcessingModelAlgorithm, QgsProcessingProvider
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtGui import QIcon

from ..jobs import JOBS
from ..jobs.errors import Refusal
from ..jobs.job import Job, Results
from ..jobs.kinds import split_layer
from .environment import SETTING
from .text import RESOURCES, icon, icon_path, tr


class Provider(QgsProcessingProvider):
    engineMissing = pyqtSignal()
    """This signal is emitted when a job cannot run because the engine needs to be set up."""

    def id(self) -> str:
        return "terrasigma"

    def name(self) -> str:
        return "TerraSigma"

    def icon(self) -> QIcon:
        return icon("terrasigma")

    def svgIconPath(self) -> str:
        return icon_path("terrasigma")

    def supportedOutputRasterLayerExtensions(self) -> list[str]:
        return ["tif"]

    def supportedOutputRasterLayerFormatAndExtensions(self) -> list[tuple[str, str]]:
        """QGIS 4 asks this in place of the method above."""
        return [("GTiff", "tif")]

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg", "csv", "xlsx"]

    def supportedOutputTableExtensions(self) -> list[str]:
        return ["gpkg", "csv", "xlsx"]

    def supportsNonFileBasedOutput(self) -> bool:
        return False

    def isSupportedOutputValue(self, value: Any, parameter: Any, context: Any) -> tuple[bool, str]:
        """Check an output's path without its `|layername=…`.

        Otherwise QGIS would take `file.gpkg|layername=x` for a file with an unknown extension.
        """
        text = value.sink.staticValue() if hasattr(value, "sink") else value
        if isinstance(text, str) and split_layer(text)[1]:
            value = split_layer(text)[0]
        return super().isSupportedOutputValue(value, parameter, context)

    def load(self) -> bool:
        from processing.core.ProcessingConfig import ProcessingConfig, Setting

        label = tr("The engine's Python (leave empty for the one that the set-up made)")
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        ProcessingConfig.addSetting(
            Setting(self.name(), SETTING, label, "", valuetype=Setting.FILE)
        )
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        from processing.core.ProcessingConfig import ProcessingConfig

        ProcessingConfig.settings.pop(SETTING, None)  # QGIS may unload a provider twice.

    def loadAlgorithms(self) -> None:
        for job in JOBS.values():
            module = importlib.import_module(f".{job.id}", __package__)
            self.addAlgorithm(getattr(module, f"{job.__name__}Algorithm")())
        for path in sorted((RESOURCES / "workflows").glob("*.model3")):
            workflow = QgsProcessingModelAlgorithm()
            if workflow.fromFile(str(path)):
                self.addAlgorithm(workflow)


def run_in_qgis(job_class: type[Job], values: dict[str, Any]) -> Results:
    """Run a job through Processing, so that its values may be layers as well as paths.

    A function such as `terrasigma.predict(…)` calls this when it is used inside QGIS.
    """
    import processing

    job_class.check_names(values)
    parameters = {name.upper(): value for name, value in values.items()}
    try:
        return dict(processing.run(f"terrasigma:{job_class.id}", parameters))
    except core.QgsProcessingException as error:  # type: ignore[attr-defined]
        raise Refusal(str(error).strip()) from error
