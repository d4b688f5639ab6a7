"""A field for several model files.

QGIS's own, for lists of files, drops whatever is no map layer when it is given a value. So Fill Down
in a batch, and a job that is run again from the history, would lose their models.
"""

from __future__ import annotations

from typing import Any

from qgis import gui

from .text import tr


class Files(gui.QgsAbstractProcessingParameterWidgetWrapper):
    """Processing's dialogs make it from the parameter's metadata, so Python owns it.

    One from a factory in QGIS's registry loses its Python half, and crashes.
    """

    def __new__(cls, parameter: Any, dialog: Any, *cell: int) -> Any:
        if type(dialog).__name__ != "ModelerParametersDialog":
            return super().__new__(cls)
        # The model builder needs QGIS's own, which lists the outputs of other steps.
        registry: Any = gui.QgsGui.processingGuiRegistry()
        own = registry.createModelerParameterWidget(
            dialog.model, dialog.childId, parameter, dialog.context
        )
        own.setDialog(dialog)
        return own

    def __init__(self, parameter: Any, dialog: Any, *cell: int) -> None:
        super().__init__(parameter)

    def createWidget(self) -> Any:
        field = gui.QgsFileWidget()
        field.setStorageMode(gui.QgsFileWidget.StorageMode.GetMultipleFiles)
        field.setFilter(tr("ONNX models (*.onnx)"))
        field.fileChanged.connect(lambda _: self.widgetValueHasChanged.emit(self))
        return field

    @property
    def _field(self) -> Any:
        """A reference that was kept from `createWidget` would have died when QGIS took the widget."""
        return self.wrappedWidget()

    def setWidgetValue(self, value: Any, context: Any) -> None:
        paths = value if isinstance(value, list) else [value] if value else []
        self._field.setFilePath(paths[0] if len(paths) == 1 else " ".join(f'"{p}"' for p in paths))

    def widgetValue(self) -> Any:
        text = self._field.filePath()
        return gui.QgsFileWidget.splitFilePaths(text) if text else None
