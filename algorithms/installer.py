"""Make a Python environment for the engine, with venv and pip."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from qgis.core import QgsNetworkAccessManager, QgsProcessingFeedback
from qgis.PyQt.QtNetwork import QNetworkProxy

from ..jobs.errors import Refusal
from ..jobs.setup import Setup
from .environment import python_in, requirements
from .processes import Process
from .text import tr

_SUITABILITY_CHECK = (
    "import sys, ensurepip, ssl; sys.exit(sys.version_info < (3, 11) or sys.maxsize < 2**32)"
)
"""A program that exits with 0 on a 64-bit Python 3.11 or later that has ensurepip and ssl."""

_TORCH_INDEX = "https://download.pytorch.org/whl/"


def proxy_variables() -> dict[str, str]:
    """Return the environment variables that make pip use QGIS's proxy.

    The proxy is not given on the command line, because all users could read its password there.
    """
    manager = QgsNetworkAccessManager.instance()
    if manager is None:
        return {}
    proxy = manager.fallbackProxy()
    proxy_types = QNetworkProxy.ProxyType
    if not proxy.hostName() or proxy.type() in (proxy_types.NoProxy, proxy_types.DefaultProxy):
        return {}
    if proxy.type() == proxy_types.Socks5Proxy:
        raise Refusal(tr("pip cannot use QGIS's SOCKS proxy; choose an HTTP proxy for the set-up."))
    login = f"{quote(proxy.user(), safe='')}:{quote(proxy.password(), safe='')}@"
    address = f"http://{login if proxy.user() else ''}{proxy.hostName()}:{proxy.port()}"
    hosts = [url.split("://")[-1].split("/")[0] for url in manager.noProxyList() if url]
    variables = {"http_proxy": address, "https_proxy": address, "no_proxy": ",".join(hosts)}
    return {**variables, **{name.upper(): value for name, value in variables.items()}}


def _candidates() -> list[str]:
    """Return the Pythons that might suit the engine, with QGIS's own first.

    `sys.executable` is not one of them, because on Windows and macOS it is QGIS itself.
    """
    prefix = Path(sys.base_prefix)
    program_folder = Path(sys.executable).parent
    of_qgis = [
        prefix / "python.exe",
        prefix / "bin" / "python3",
        program_folder / "python3",
        program_folder / "python",
    ]
    folders = [os.environ.get("PATH", ""), "/opt/homebrew/bin", "/usr/local/bin"]
    names = ["python3.13", "python3.12", "python3.11", "python3", "py"]
    others = [shutil.which(name, path=os.pathsep.join(folders)) for name in names]
    return [str(path) for path in of_qgis if path.is_file()] + [path for path in others if path]


def find_python(named: str | None) -> str:
    """Return a Python that suits the engine. If the user has named one, only that one is tried."""
    candidates = [named] if named else _candidates()
    for python in candidates:
        command = [python, "-I", "-c", _SUITABILITY_CHECK]
        if os.path.isfile(python) and Process(command).stop(wait_seconds=30) == 0:
            return python
    raise Refusal(
        tr(
            "The engine needs Python 3.11 or later with its venv module, and {} is not suitable. "
            "Install Python from python.org (on Debian and Ubuntu, install the package "
            "python3-venv), and choose it under Advanced."
        ).format(named or tr("QGIS's own Python"))
    )


def torch_index(job: Setup, platform: str) -> str | None:
    """Return the package index to install PyTorch from, or None for PyPI.

    PyPI has only the CUDA build for Linux, and only the CPU build for other systems.
    """
    if platform == "linux" and not job.cuda:
        return job.torch_index or _TORCH_INDEX + "cpu"
    if platform == "win32" and job.cuda:
        return job.torch_index or _TORCH_INDEX + "cu130"
    return job.torch_index


def install(job: Setup, folder: Path, feedback: QgsProcessingFeedback) -> None:
    """Make a virtual environment in `folder`, and install the packages that the job asks for."""
    wanted = requirements(job)
    pip = [python_in(folder), "-I", "-u", "-m", "pip", "install", "--prefer-binary", "--no-input"]
    commands = [[find_python(job.base_python), "-I", "-m", "venv", str(folder)]]
    if job.training and (index := torch_index(job, sys.platform)):
        torch = [line for line in wanted if line.startswith("torch")]
        commands.append([*pip, "--no-deps", "--index-url", index, *torch])
    commands.append([*pip, *wanted])
    for command in commands:
        _run(command, feedback)


def _run(command: Sequence[str], feedback: QgsProcessingFeedback) -> None:
    """Run one command of the installation and log its output. Refuse the job if it fails."""
    # A user's own pip settings must not send the packages anywhere else.
    variables = {"PIP_USER": "0", "PIP_TARGET": "", "PIP_PREFIX": "", **proxy_variables()}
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
        feedback.pushConsoleInfo("".join(process.errors))
        errors = [line.strip() for line in process.errors if line.startswith(("ERROR", "Error"))]
        raise Refusal(
            tr(
                "The packages could not be installed ({}). Check the network, QGIS's proxy "
                "settings and the free disk space, and run the set-up again. "
                "Nothing has been changed."
            ).format(errors[-1] if errors else exit_code)
        )
