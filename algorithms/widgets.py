"""A dialog field for several model files.

QGIS's own field for a list of files drops everything that is not a map layer when its value is set.
With it, Fill Down in a batch and a job that is run again from the history would lose their models.
"""

from __future__ import annotations

from typing import Any

from qgis import gui

from .text import tr


class Files(gui.QgsAbstractProcessingParameterWidgetWrapper):
    """The widget wrapper for a list of files.

    Processing's dialogs make it from the parameter's metadata, so Python owns it. A wrapper that is
    made by a factory in QGIS's registry loses its Python object, and crashes.
    """

    def __new__(cls, parameter: Any, dialog: Any, *cell: int) -> Any:
        if type(dialog).__name__ != "ModelerParametersDialog":
            return super().__new__(cls)
        # The model builder needs QGIS's own widget, which lists the outputs of other steps.
        registry: Any = gui.QgsGui.processingGuiRegistry()
        widget = registry.createModelerParameterWidget(
            dialog.model, dialog.childId, parameter, dialog.context
        )
        widget.setDialog(dialog)
        return widget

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
        """The file widget.

        It is looked up each time, because a reference from `createWidget` becomes invalid when QGIS
        takes ownership of the widget.
        """
        return self.wrappedWidget()

    def setWidgetValue(self, value: Any, context: Any) -> None:
        if not value:
            text = ""
        elif not isinstance(value, list):
            text = value
        elif len(value) == 1:
            text = value[0]
        else:
            text = " ".join(f'"{path}"' for path in value)
        self._field.setFilePath(text)

    def widgetValue(self) -> Any:
        text = self._field.filePath()
        return gui.QgsFileWidget.splitFilePaths(text) if text else None
