"""The `setup` job."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from .errors import Refusal
from .job import ExtraResult, Job, parameter
from .kinds import FileInput, Flag, Text


@dataclass(frozen=True)
class Setup(Job):
    id = "setup"
    title = "Set up the engine"
    help = (
        "Downloads the Python packages that do TerraSigma's work, and checks them. They go into a "
        "folder of their own in your QGIS profile, so QGIS itself is not changed. Outside QGIS, "
        "where pip has installed them, it only checks."
    )
    example = (
        "On a laptop, leave everything as it is and press Run. If you only predict with models "
        "that others have trained, untick Training for a smaller download."
    )
    extra_results = (
        ExtraResult("PYTHON", Text(), "The engine's Python"),
        ExtraResult("TEXT", Text(), "The check"),
    )

    training: bool = parameter(
        Flag(), "Training", "Also install PyTorch, which trains and imports models.", default=True
    )
    cuda: bool = parameter(
        Flag(),
        "NVIDIA GPU (CUDA)",
        "Install the builds for an NVIDIA GPU, which take several gigabytes.",
        default=False,
    )
    cluster: bool = parameter(
        Flag(),
        "Cluster (Dask)",
        "Also install Dask, to send predictions to a cluster.",
        default=False,
    )
    check_only: bool = parameter(
        Flag(),
        "Only check the engine",
        "Install nothing; print the versions and devices of the engine in use.",
        default=False,
    )
    base_python: str | None = parameter(
        FileInput(filter="Python (python*)"),
        "Python to build on",
        "A Python of version 3.11 or later. Without it, QGIS's own, or another that is found.",
        advanced=True,
    )
    torch_index: str | None = parameter(
        Text(),
        "Package index for PyTorch",
        "The address of a mirror, or of another build's index. Without it, PyTorch's own.",
        advanced=True,
    )

    def check(self) -> None:
        if self.cuda and sys.platform == "darwin":
            raise Refusal("There is no CUDA on macOS; untick CUDA.")
