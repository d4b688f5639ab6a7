"""The plugin that QGIS loads.

It registers the Processing provider, adds a menu of sample data, and offers to set up the engine if
that is needed.
"""

from __future__ import annotations

from functools import partial
from typing import Any, cast

from qgis.core import Qgis, QgsApplication
from qgis.PyQt.QtCore import QCoreApplication, QObject, QTranslator
from qgis.PyQt.QtWidgets import QPushButton

from .algorithms import client, environment, samples
from .algorithms.legends import HeadingKeeper
from .algorithms.provider import Provider
from .algorithms.text import RESOURCES, icon, tr
from .jobs.errors import Refusal


class TerraSigmaPlugin(QObject):
    def __init__(self, iface: Any) -> None:
        super().__init__()
        self._iface = iface
        self._provider: Provider | None = None
        self._setup_offer: Any = None
        """The item in the message bar that offers to set up the engine, while it is shown."""
        self._menu: Any = None
        self._translator = QTranslator()
        if self._translator.load(f"terrasigma_{QgsApplication.locale()}", str(RESOURCES / "i18n")):
            QCoreApplication.installTranslator(self._translator)

    def initProcessing(self) -> None:
        registry = QgsApplication.processingRegistry()
        if self._provider is None and registry is not None:
            self._provider = Provider()
            registry.addProvider(self._provider)

    def initGui(self) -> None:
        self.initProcessing()
        if self._provider is not None:
            self._provider.engineMissing.connect(self._offer_setup)
        self._heading_keeper = HeadingKeeper(self)
        self._menu = self._iface.pluginMenu().addMenu(icon("terrasigma"), "TerraSigma")
        for title, files in samples.tutorials().items():
            self._menu.addAction(title, partial(samples.add_to_project, files))
        try:
            environment.interpreter()
        except Refusal:
            self._offer_setup()

    def unload(self) -> None:
        self._withdraw_offer()
        if self._menu is not None:
            self._heading_keeper.deleteLater()
            self._menu.deleteLater()
            self._iface.pluginMenu().removeAction(self._menu.menuAction())
        client.stop_all()
        registry = QgsApplication.processingRegistry()
        if self._provider is not None and registry is not None:
            # The provider is removed by its id, because QGIS may have deleted the object already.
            registry.removeProvider("terrasigma")
        self._provider = None
        QCoreApplication.removeTranslator(self._translator)

    def _offer_setup(self) -> None:
        self._withdraw_offer()
        bar = self._iface.messageBar()
        message = tr("The engine needs to be set up before its first use.")
        self._setup_offer = bar.createMessage("TerraSigma", message)
        button = QPushButton(tr("Set up…"))
        button.clicked.connect(self._open_setup)
        self._setup_offer.layout().addWidget(button)
        bar.pushWidget(self._setup_offer, Qgis.MessageLevel.Info, 0)  # 0 means no time limit.

    def _withdraw_offer(self) -> None:
        if self._setup_offer is not None and self._setup_offer in self._iface.messageBar().items():
            self._iface.messageBar().popWidget(self._setup_offer)
        self._setup_offer = None

    def _open_setup(self) -> None:
        from qgis import processing

        self._withdraw_offer()
        self._dialog = cast(Any, processing.createAlgorithmDialog("terrasigma:setup"))
        self._dialog.show()
