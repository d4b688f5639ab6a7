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

_SUITS = "import sys, ensurepip, ssl; sys.exit(sys.version_info < (3, 11) or sys.maxsize < 2**32)"
_TORCH_INDEX = "https://download.pytorch.org/whl/"


def proxy_variables() -> dict[str, str]:
    """QGIS's proxy for pip, as variables: a command line would show the password to all users."""
    manager = QgsNetworkAccessManager.instance()
    if manager is None:
        return {}
    proxy, kinds = manager.fallbackProxy(), QNetworkProxy.ProxyType
    if not proxy.hostName() or proxy.type() in (kinds.NoProxy, kinds.DefaultProxy):
        return {}
    if proxy.type() == kinds.Socks5Proxy:
        raise Refusal(tr("pip cannot use QGIS's SOCKS proxy; choose an HTTP proxy for the set-up."))
    login = f"{quote(proxy.user(), safe='')}:{quote(proxy.password(), safe='')}@"
    address = f"http://{login if proxy.user() else ''}{proxy.hostName()}:{proxy.port()}"
    hosts = [url.split("://")[-1].split("/")[0] for url in manager.noProxyList() if url]
    variables = {"http_proxy": address, "https_proxy": address, "no_proxy": ",".join(hosts)}
    return {**variables, **{name.upper(): value for name, value in variables.items()}}


def _candidates() -> list[str]:
    """QGIS's own Python first. On Windows and macOS, `sys.executable` is QGIS itself."""
    prefix, beside = Path(sys.base_prefix), Path(sys.executable).parent
    own = [prefix / "python.exe", prefix / "bin" / "python3", beside / "python3", beside / "python"]
    folders = [os.environ.get("PATH", ""), "/opt/homebrew/bin", "/usr/local/bin"]
    names = ["python3.13", "python3.12", "python3.11", "python3", "py"]
    others = [shutil.which(name, path=os.pathsep.join(folders)) for name in names]
    return [str(path) for path in own if path.is_file()] + [path for path in others if path]


def find_python(named: str | None) -> str:
    for python in [named] if named else _candidates():
        if os.path.isfile(python) and Process([python, "-I", "-c", _SUITS]).stop(30) == 0:
            return python
    raise Refusal(
        tr(
            "The engine needs Python 3.11 or later with its venv module, and {} is not that. "
            "Install one from python.org (on Debian and Ubuntu, the package python3-venv), and "
            "choose it under Advanced."
        ).format(named or tr("QGIS's own"))
    )


def torch_index(job: Setup, platform: str) -> str | None:
    """Where torch must come from: PyPI has only the CUDA build for Linux, and the CPU's elsewhere."""
    if platform == "linux" and not job.cuda:
        return job.torch_index or _TORCH_INDEX + "cpu"
    if platform == "win32" and job.cuda:
        return job.torch_index or _TORCH_INDEX + "cu130"
    return job.torch_index


def install(job: Setup, folder: Path, feedback: QgsProcessingFeedback) -> None:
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
    # A user's own pip settings must not send the packages anywhere else.
    variables = {"PIP_USER": "0", "PIP_TARGET": "", "PIP_PREFIX": "", **proxy_variables()}
    process = Process(command, variables)
    try:
        for line in process.lines(feedback.isCanceled):
            feedback.pushConsoleInfo(line.rstrip())
            feedback.setProgress(feedback.progress() + (90 - feedback.progress()) / 60)
        code = process.stop(60)
    finally:
        process.stop()
    if code:
        feedback.pushConsoleInfo("".join(process.errors))
        last = [line.strip() for line in process.errors if line.startswith(("ERROR", "Error"))]
        raise Refusal(
            tr(
                "The packages could not be installed ({}). Check the network, QGIS's proxy settings "
                "and the free disk space, and run the set-up again. Nothing has been changed."
            ).format(last[-1] if last else code)
        )
