"""Close and reopen the project's layers whose files a job replaces.

Windows cannot replace a file that is open, and on other systems QGIS would go on showing the old
one. So such a layer is closed while its file is replaced, and then opened again with its style.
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
"""How long a job waits for the main thread to close layers, before it goes on without that.

The limit is needed because a script may block the main thread until its job has ended.
"""


class _MainThread(QObject):
    """Calls functions on the main thread, the only one that may touch the project's layers."""

    call_requested = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self.moveToThread(QCoreApplication.instance().thread())
        self.call_requested.connect(self._call)

    @pyqtSlot(object)  # type: ignore[untyped-decorator]
    def _call(self, function: Callable[[], None]) -> None:
        function()

    def submit(self, function: Callable[[], None]) -> Future[None]:
        """Ask the main thread to call a function, and return the future of that call."""
        future: Future[None] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    function()
                    future.set_result(None)
                except Exception as error:  # The thread that waits for the future raises it.
                    future.set_exception(error)

        self.call_requested.emit(call)
        return future


_main_thread = _MainThread()


def _shows(layer: Any, source: str) -> bool:
    """Return whether a layer shows a source, which is a whole file or one layer of a file."""
    shown_file, shown_name = split_layer(file_and_layer(layer))
    file, name = split_layer(source)
    if name is not None and name.lower() != (shown_name or "").lower():
        return False
    return is_same_file(shown_file, file)


class ReleasedLayers:
    """The project's layers that show any of the sources, closed until `reopen` is called.

    The constructor closes them. It can be called on any thread.
    """

    def __init__(self, sources: list[str], feedback: QgsProcessingFeedback) -> None:
        project: Any = core.QgsProject.instance()
        self._project = project
        self._closed: list[tuple[str, str, core.QgsMapLayerStyle]] = []
        """The id, the source and the style of each layer that was closed."""
        if not sources or not self._project.count():
            return
        closing = _main_thread.submit(lambda: self._close(sources))
        deadline = time.monotonic() + _WAIT_SECONDS
        while wait([closing], timeout=0.05).not_done:
            if feedback.isCanceled() and closing.cancel():
                raise Cancelled
            if time.monotonic() > deadline and closing.cancel():
                return
        closing.result()

    def reopen(self) -> None:
        """Ask the main thread to open the layers again. It does so before it loads the results."""
        if self._closed:
            _main_thread.submit(self._open)

    def _close(self, sources: list[str]) -> None:
        layers = [
            layer
            for layer in self._project.mapLayers().values()
            if layer.isValid() and any(_shows(layer, source) for source in sources)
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
