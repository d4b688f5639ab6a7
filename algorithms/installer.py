"""Run the commands that make the engine's environment, and say why one has failed."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from qgis.core import QgsApplication, QgsProcessingFeedback

from ..jobs.errors import Refusal
from ..jobs.setup import Setup
from .get_python import CERTIFICATES
from .packages import conda_platform, pip_commands, python_command
from .processes import Process
from .proxy import proxy_variables
from .text import tr

_SUITABILITY_CHECK = (
    "import sys, ensurepip, ssl; sys.exit(sys.version_info < (3, 11) or sys.maxsize < 2**32)"
)
"""A program that exits with 0 on a 64-bit Python 3.11 or later that has ensurepip and ssl."""


def cause_of(printed: str) -> str:
    """Return the cause of a failure and its remedy, from what the command has printed."""
    causes = {
        r"No space left|not enough space": tr(
            "The disk is full; free at least 3 GB, or 10 for CUDA."
        ),
        r"Long Path|WinError 206": tr("A path is too long for Windows; have long paths enabled."),
        r"407|ProxyError|[Tt]unnel": tr("The proxy does not let it through; check QGIS's proxy."),
        r"(?i)certificate": tr(
            "The server's certificate is not trusted. If your network has its own, name its file "
            "in the variables SSL_CERT_FILE and PIP_CERT."
        ),
        r"(?i)urlopen|connect|timed out|sending request|dns": tr(
            "The server cannot be reached; check the network and QGIS's proxy. If only a mirror can "
            "be reached, choose a Python to build on, under Advanced."
        ),
        r"No matching distribution|Cannot solve": tr(
            "The package index has no build of it for this system."
        ),
        r"Permission denied|Access is denied": tr(
            "A file cannot be written; a virus scanner may be holding it."
        ),
    }
    found = (text for pattern, text in causes.items() if re.search(pattern, printed))
    return next(found, tr("The log above has the details."))


def _check_base_python(python: str) -> None:
    command = [python, "-I", "-c", _SUITABILITY_CHECK]
    if not (os.path.isfile(python) and Process(command).stop(wait_seconds=30) == 0):
        message = tr(
            "{} is not Python 3.11 or later with its venv module; choose another, or none."
        )
        raise Refusal(message.format(python))


def install(job: Setup, folder: Path, feedback: QgsProcessingFeedback) -> None:
    """Make an environment in `folder`, and install the packages that the job asks for."""
    # A user's own pip settings must not send the packages anywhere else.
    variables = {"PIP_USER": "0", "PIP_TARGET": "", "PIP_PREFIX": "", **proxy_variables()}
    if variables.get("https_proxy", "").startswith("socks"):
        raise Refusal(tr("pip cannot use QGIS's SOCKS proxy; choose an HTTP proxy for the set-up."))
    command = python_command(job, folder, conda_platform())
    if job.base_python:
        _check_base_python(job.base_python)
        _run(command, variables, feedback)
    else:
        manager: Any = QgsApplication.authManager()
        if certificates := bytes(manager.trustedCaCertsPemText()):
            (folder / CERTIFICATES).write_bytes(certificates)
        # QGIS's Python needs QGIS's own variables.
        _run(command, {**os.environ, **variables, "PYTHONUTF8": "1"}, feedback)
        shutil.rmtree(folder / "download", ignore_errors=True)
    for command in pip_commands(job, folder):
        _run(command, variables, feedback)


def _run(
    command: Sequence[str], variables: Mapping[str, str], feedback: QgsProcessingFeedback
) -> None:
    """Run one command of the installation and log its output. Refuse the job if it fails."""
    process = Process(command, variables)
    try:
        for line in process.lines(feedback.isCanceled):
            feedback.pushConsoleInfo(line.rstrip())
            # The amount of work is unknown, so each line moves the bar a little closer to 90 %.
            feedback.setProgress(feedback.progress() + (90 - feedback.progress()) / 60)
        exit_code = process.stop(wait_seconds=60)
    finally:
        process.stop()
    if exit_code:
        feedback.pushConsoleInfo(printed := "".join(process.errors))
        errors = [line.strip() for line in process.errors if line.startswith(("ERROR", "Error"))]
        message = tr("The packages could not be installed ({}). {} Nothing has been changed.")
        raise Refusal(message.format(errors[-1] if errors else exit_code, cause_of(printed)))
