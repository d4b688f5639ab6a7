"""Where the engine's Python environment is, and whether it suits this version of the plugin.

It lies in the QGIS profile, outside the plugin's folder, which an update replaces. A record names
the folder in use, so a new environment takes over in one step, and only when it is complete.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from qgis.core import QgsApplication, QgsSettings

from ..jobs.errors import Refusal
from ..jobs.setup import Setup
from .text import RESOURCES, tr

SETTING = "TERRASIGMA_PYTHON"
_PARTS = ("training", "cuda", "cluster")


class EngineMissing(Refusal):
    """Setting up would help."""


def home() -> Path:
    return Path(QgsApplication.qgisSettingsDirPath(), "terrasigma")


def python_in(folder: Path) -> str:
    return str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


def requirements(job: Setup) -> list[str]:
    extras = ["train"] * job.training + ["cluster"] * job.cluster
    names = ["predict", "cuda" if job.cuda else "cpu", *extras]
    text = "\n".join((RESOURCES / "requirements" / f"{name}.txt").read_text() for name in names)
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def record(folder: Path, job: Setup) -> None:
    """Make this the environment in use."""
    entry = {"folder": folder.name, **{part: getattr(job, part) for part in _PARTS}}
    partial = folder / "engine.json"
    partial.write_text(json.dumps({**entry, "requirements": requirements(job)}))
    partial.replace(home() / "engine.json")


def _recorded() -> dict[str, Any]:
    try:
        return dict(json.loads((home() / "engine.json").read_text()))
    except (OSError, ValueError):
        return {}


def in_use() -> Path | None:
    name = _recorded().get("folder")
    return home() / name if name else None


def chosen() -> str:
    """The interpreter that the user has named, if any."""
    setting = QgsSettings().value(f"Processing/Configuration/{SETTING}", "")
    return os.environ.get(SETTING) or str(setting or "")


def interpreter() -> str:
    if python := chosen():
        if not os.path.isfile(python):
            message = tr(
                "{} names {}, which does not exist; correct it, or clear it and run setup."
            )
            raise Refusal(message.format(SETTING, python))
        return python
    entry, folder = _recorded(), in_use()
    if folder is None or not os.path.isfile(python_in(folder)):
        raise EngineMissing(
            tr(
                "TerraSigma's engine is not installed; run Set up the engine (terrasigma:setup) first."
            )
        )
    installed = Setup(**{part: entry.get(part, False) for part in _PARTS})
    if entry["requirements"] != requirements(installed):
        raise EngineMissing(
            tr("This version of TerraSigma needs other packages; run Set up the engine again.")
        )
    return python_in(folder)
