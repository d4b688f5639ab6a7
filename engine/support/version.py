"""TerraSigma's version. In QGIS it is no installed package, so the plugin's metadata says it."""

from __future__ import annotations

from configparser import ConfigParser
from pathlib import Path


def version() -> str:
    metadata = ConfigParser(interpolation=None)
    metadata.read(Path(__file__).parents[2] / "metadata.txt", "utf-8")
    return metadata["general"]["version"]
