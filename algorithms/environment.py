"""Where the engine's Python environment is, and whether it suits this version of the plugin.

The environment lies outside the plugin's folder, because an update replaces that folder.
The file engine.json names the environment in use. So a new environment takes over in
one step, and only when it is complete.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from qgis.core import QgsApplication, QgsSettings

from ..jobs.errors import Refusal
from ..jobs.setup import Setup
from .packages import python_in, requirements
from .text import tr

SETTING = "TERRASIGMA_PYTHON"
"""The name of the environment variable, and of the Processing setting, for another Python."""

_OPTIONS = ("training", "cuda", "cluster")
"""The parameters of the set-up that decide which packages are installed."""


class EngineMissing(Refusal):
    """The engine is not installed or is out of date, so the user should run the set-up."""


def home() -> Path:
    """Return the folder that holds the environments and engine.json.

    On Windows the profile's path is too long for PyTorch's files, and may roam between computers.
    """
    if os.name == "nt":
        return Path(os.environ["LOCALAPPDATA"], "TerraSigma")
    return Path(QgsApplication.qgisSettingsDirPath(), "terrasigma")


def record(folder: Path, job: Setup) -> None:
    """Write engine.json, which makes the environment in `folder` the one in use."""
    entry = {"folder": folder.name, **{option: getattr(job, option) for option in _OPTIONS}}
    partial = folder / "engine.json"
    partial.write_text(json.dumps({**entry, "requirements": requirements(job)}))
    partial.replace(home() / "engine.json")


def _recorded() -> dict[str, Any]:
    """Return the contents of engine.json, or an empty dictionary if it cannot be read."""
    try:
        return dict(json.loads((home() / "engine.json").read_text()))
    except (OSError, ValueError):
        return {}


def in_use() -> Path | None:
    """Return the folder of the environment that the set-up last installed, if there is one."""
    name = _recorded().get("folder")
    return home() / name if name else None


def chosen() -> str:
    """Return the Python that the user has named in `SETTING`, or an empty string."""
    setting = QgsSettings().value(f"Processing/Configuration/{SETTING}", "")
    return os.environ.get(SETTING) or str(setting or "")


def interpreter() -> str:
    """Return the Python that runs the engine: the user's choice, or else the installed one."""
    if python := chosen():
        if not os.path.isfile(python):
            message = tr(
                "{} names {}, which does not exist; correct it, or clear it and run "
                "Set up the engine."
            )
            raise Refusal(message.format(SETTING, python))
        return python
    entry = _recorded()
    folder = in_use()
    if folder is None or not os.path.isfile(python_in(folder)):
        raise EngineMissing(
            tr(
                "TerraSigma's engine is not installed; run Set up the engine "
                "(terrasigma:setup) first."
            )
        )
    installed = Setup(**{option: entry.get(option, False) for option in _OPTIONS})
    if entry["requirements"] != requirements(installed):
        raise EngineMissing(
            tr("This version of TerraSigma needs other packages; run Set up the engine again.")
        )
    return python_in(folder)
