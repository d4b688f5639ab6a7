"""What the set-up installs on each system, and the commands that do it. Nothing here needs QGIS.

The engine gets a Python of its own from conda-forge, because QGIS's may be too old, or unable to make
environments. On Windows that also brings the C++ runtime, which the wheels need and do not hold.
"""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from pathlib import Path

from ..jobs.setup import Setup

_REQUIREMENTS = Path(__file__).parent.parent / "resources" / "requirements"
_TORCH_INDEX = "https://download.pytorch.org/whl/"


def python_in(folder: Path) -> str:
    """Return the path of the Python interpreter of the environment in a folder."""
    if os.name != "nt":
        return str(folder / "bin" / "python")
    return str(
        folder / ("Scripts/python.exe" if (folder / "pyvenv.cfg").exists() else "python.exe")
    )


def requirements(job: Setup) -> list[str]:
    """Return the lines of pip requirements for the options of a set-up."""
    names = ["predict", "cuda" if job.cuda else "cpu"]
    if job.training:
        names.append("train")
    if job.cluster:
        names.append("cluster")
    text = "\n".join((_REQUIREMENTS / f"{name}.txt").read_text() for name in names)
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def _torch(job: Setup) -> list[str]:
    return [line for line in requirements(job) if line.startswith("torch")]


def torch_index(job: Setup, system: str) -> str | None:
    """Return the package index to install PyTorch from, or None for PyPI.

    PyPI has only the CUDA build for Linux, and only the CPU build for other systems.
    """
    if system == "linux" and not job.cuda:
        return job.torch_index or _TORCH_INDEX + "cpu"
    if system == "win32" and job.cuda:
        return job.torch_index or _TORCH_INDEX + "cu130"
    return job.torch_index


def conda_platform() -> str:
    """Return conda's name for this computer. On Apple silicon, QGIS itself may be an Intel program."""
    if sys.platform == "darwin":
        question = ["/usr/sbin/sysctl", "-n", "hw.optional.arm64"]
        answer = subprocess.run(question, capture_output=True, check=False).stdout
        return "osx-arm64" if answer.strip() == b"1" else "osx-64"
    if sys.platform == "win32":
        return "win-64"
    return "linux-aarch64" if platform.machine() == "aarch64" else "linux-64"


def own_python() -> str:
    """Return QGIS's own Python. On Windows and macOS, `sys.executable` is QGIS itself."""
    prefix, programs = Path(sys.base_prefix), Path(sys.executable).parent
    places = (
        prefix / "python.exe",
        prefix / "bin/python3",
        programs / "bin/python3",
        programs / "python",
    )
    return next((str(path) for path in places if path.is_file()), sys.executable)


def python_command(job: Setup, folder: Path, target: str) -> list[str]:
    """Return the command that puts a Python into `folder`. `target` is the `conda_platform`."""
    if job.base_python:
        return [job.base_python, "-I", "-m", "venv", str(folder)]
    packages = ["python 3.12.*", "pip"]
    if target == "osx-64":  # PyPI has no recent PyTorch for Intel Macs.
        packages += [f"py{line}" for line in _torch(job)]
    program = str(Path(__file__).with_name("get_python.py"))
    return [own_python(), "-s", program, str(folder), job.conda_channel, target, *packages]


def pip_commands(job: Setup, folder: Path) -> list[list[str]]:
    """Return the commands that install the engine's packages, once `folder` has its Python."""
    pip = [python_in(folder), "-I", "-u", "-X", "utf8", "-m", "pip", "install", "--prefer-binary"]
    pip += ["--no-input", "--no-warn-script-location"]
    commands = [[*pip, *requirements(job)]]
    if job.training and (index := torch_index(job, sys.platform)):
        commands.insert(0, [*pip, "--no-deps", "--index-url", index, *_torch(job)])
    return commands
