"""Close and reopen the project's layers whose files a job replaces.

Windows cannot replace a file that is open, and on other systems QGIS would go on showing the old
one. So such a layer is closed while its file is replaced, and then opened again with its style.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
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
"""How long a job waits for the main thread, before it goes on without it.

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


def _on_main_thread(function: Callable[[], None], feedback: QgsProcessingFeedback) -> None:
    """Call a function on the main thread, and wait for it. Do nothing if the project is empty."""
    project: Any = core.QgsProject.instance()
    if not project.count():
        return
    call = _main_thread.submit(function)
    deadline = time.monotonic() + _WAIT_SECONDS
    while wait([call], timeout=0.05).not_done:
        if feedback.isCanceled() and call.cancel():
            raise Cancelled
        if time.monotonic() > deadline and call.cancel():
            return
    call.result()


def _layers(sources: Sequence[str]) -> list[Any]:
    """Return the project's layers that show any of the sources. Only the main thread may ask."""
    project: Any = core.QgsProject.instance()
    return [
        layer
        for layer in project.mapLayers().values()
        if layer.isValid() and any(_shows(layer, source) for source in sources)
    ]


def _shows(layer: Any, source: str) -> bool:
    """Return whether a layer shows a source, which is a whole file or one layer of a file."""
    shown_file, shown_name = split_layer(file_and_layer(layer))
    file, name = split_layer(source)
    if name is not None and name.lower() != (shown_name or "").lower():
        return False
    return is_same_file(shown_file, file)


def update_loaded(
    source: str, update: Callable[[Any], None], feedback: QgsProcessingFeedback
) -> bool:
    """Call `update` on each layer of the project that shows a source. Return whether one does."""
    updated = []

    def update_all() -> None:
        for layer in _layers([source]):
            update(layer)
            updated.append(layer.id())

    _on_main_thread(update_all, feedback)
    return bool(updated)


class _ClosedLayer:
    """A layer whose file is closed, and the settings that closing it has dropped."""

    def __init__(self, layer: Any) -> None:
        self._id, self._source = layer.id(), layer.source()
        self._style = core.QgsMapLayerStyle()
        self._style.readFromLayer(layer)
        provider = layer.dataProvider()
        self._crs, self._crs_of_file = layer.crs(), provider.crs()
        bands = range(1, layer.bandCount() + 1) if isinstance(layer, core.QgsRasterLayer) else []
        self._nodata = {band: provider.userNoDataValues(band) for band in bands}
        layer.setDataSource("", layer.name(), layer.providerType())

    def reopen(self) -> None:
        project: Any = core.QgsProject.instance()
        if (layer := project.mapLayer(self._id)) is None:
            return
        layer.setDataSource(self._source, layer.name(), layer.providerType())
        self._style.writeToLayer(layer)
        if not layer.isValid():
            return
        # A CRS that the user assigned does not apply to a result that lies in another one.
        if layer.dataProvider().crs() == self._crs_of_file:
            layer.setCrs(self._crs)
        for band, ranges in self._nodata.items():
            if band <= layer.bandCount():
                layer.dataProvider().setUserNoDataValue(band, ranges)
        if isinstance(layer, core.QgsVectorLayer):
            layer.layerModified.emit()  # This makes the layers that join it read its values again.
        layer.triggerRepaint()


class ReleasedLayers:
    """The project's layers that show any of the sources, closed until `reopen` is called.

    The constructor closes them. It can be called on any thread.
    """

    def __init__(self, sources: list[str], feedback: QgsProcessingFeedback) -> None:
        self._sources = sources
        self._closed: list[_ClosedLayer] = []
        if sources:
            _on_main_thread(self._close, feedback)

    def reopen(self) -> None:
        """Ask the main thread to open the layers again. It does so before it loads the results."""
        if self._sources:
            _main_thread.submit(self._open)

    def _close(self) -> None:
        layers = _layers(self._sources)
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
        self._closed = [_ClosedLayer(layer) for layer in layers]

    def _open(self) -> None:
        # QGIS shares one connection to a GeoPackage among its layers. It sees a new layer only
        # after the others have been reloaded.
        for layer in _layers([split_layer(source)[0] for source in self._sources]):
            if not layer.isEditable():
                layer.reload()
        for closed in self._closed:
            closed.reopen()
