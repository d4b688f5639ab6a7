"""Translated text, and the plugin's own files."""

from __future__ import annotations

from pathlib import Path

from qgis.PyQt.QtCore import QCoreApplication
from qgis.PyQt.QtGui import QIcon

ROOT = Path(__file__).resolve().parent.parent
RESOURCES = ROOT / "resources"


def tr(text: str) -> str:
    """Return the translation of a text into QGIS's language.

    The text is encoded here, because Qt looks it up in UTF-8 and PyQt 5 would encode it as ASCII.
    """
    return str(QCoreApplication.translate("TerraSigma", text.encode()))


def icon_path(name: str) -> str:
    return str(RESOURCES / "icons" / f"{name}.svg")


def icon(name: str) -> QIcon:
    return QIcon(icon_path(name))
