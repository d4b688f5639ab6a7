"""Layers in the project whose files a job replaces.

Windows cannot replace a file that is open, and elsewhere QGIS would go on showing the old one. So
such a layer is closed for the moment of the change, and then opened again with its style.
"""

from __future__ import annotations

import time
from concurrent.futures import Future, wait
from typing import Any, Callable

from qgis import core, utils
from qgis.core import QgsProcessingFeedback
from qgis.PyQt.QtCore import QCoreApplication, QObject, pyqtSignal, pyqtSlot

from ..jobs.errors import Refusal
from ..jobs.kinds import split_layer
from .layers import file_and_layer, is_same_file
from .processes import Cancelled
from .text import tr

_WAIT_SECONDS = 30
"""A script may block the main thread until its job has ended. The job then goes on without it."""


class _MainThread(QObject):
    """Calls functions on the main thread, which alone may touch the project's layers."""

    asked = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self.moveToThread(QCoreApplication.instance().thread())
        self.asked.connect(self._call)

    @pyqtSlot(object)  # type: ignore[untyped-decorator]
    def _call(self, function: Callable[[], None]) -> None:
        function()

    def submit(self, function: Callable[[], None]) -> Future[None]:
        future: Future[None] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    function()
                    future.set_result(None)
                except Exception as error:  # The thread that waits raises it.
                    future.set_exception(error)

        self.asked.emit(call)
        return future


_main_thread = _MainThread()


def _reads(layer: Any, source: str) -> bool:
    """Whether the layer shows that file or, where the source names a layer of it, that layer."""
    (own_file, own_name), (file, name) = split_layer(file_and_layer(layer)), split_layer(source)
    if name is not None and name.lower() != (own_name or "").lower():
        return False
    return is_same_file(own_file, file)


class ReleasedLayers:
    """Closes the project's layers that show one of the sources. It can be made on any thread."""

    def __init__(self, sources: list[str], feedback: QgsProcessingFeedback) -> None:
        project: Any = core.QgsProject.instance()
        self._project = project
        self._closed: list[tuple[str, str, core.QgsMapLayerStyle]] = []
        if not sources or not self._project.count():
            return
        closing = _main_thread.submit(lambda: self._close(sources))
        deadline = time.monotonic() + _WAIT_SECONDS
        while wait([closing], 0.05).not_done:
            if feedback.isCanceled() and closing.cancel():
                raise Cancelled
            if time.monotonic() > deadline and closing.cancel():
                return
        closing.result()

    def reopen(self) -> None:
        """The main thread does this before it loads the job's results."""
        if self._closed:
            _main_thread.submit(self._open)

    def _close(self, sources: list[str]) -> None:
        layers = [
            layer
            for layer in self._project.mapLayers().values()
            if layer.isValid() and any(_reads(layer, source) for source in sources)
        ]
        for layer in layers:
            if layer.isEditable():
                message = tr(
                    "{} is being edited, so it cannot be replaced. Save or discard the edits, or "
                    "give the output another name."
                )
                raise Refusal(message.format(layer.name()))
        iface: Any = utils.iface
        if layers and iface is not None:
            for canvas in iface.mapCanvases():  # A map that is being drawn has the files open too.
                canvas.stopRendering()
        for layer in layers:
            style = core.QgsMapLayerStyle()
            style.readFromLayer(layer)
            self._closed.append((layer.id(), layer.source(), style))
            layer.setDataSource("", layer.name(), layer.providerType())

    def _open(self) -> None:
        for layer_id, source, style in self._closed:
            if (layer := self._project.mapLayer(layer_id)) is not None:
                layer.setDataSource(source, layer.name(), layer.providerType())
                style.writeToLayer(layer)
                layer.triggerRepaint()
