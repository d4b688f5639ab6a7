"""The parameters of `setup`, which installs and checks the engine."""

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
        "This algorithm downloads and checks the engine, which is the set of Python packages that "
        "do TerraSigma's work. They go into a folder of their own, with their own Python, so QGIS "
        "itself is not changed. Outside QGIS, pip has already installed them, so they are only "
        "checked."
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
        Flag(),
        "Training",
        "Also install PyTorch, which is needed to train and to import models.",
        default=True,
    )
    cuda: bool = parameter(
        Flag(),
        "NVIDIA GPU (CUDA)",
        "Install the versions of the packages that use an NVIDIA GPU. They take several gigabytes. "
        "This is ticked for you if your GPU and its driver suit them.",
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
        "Install nothing. Only print the versions and the devices of the engine that is in use.",
        default=False,
    )
    base_python: str | None = parameter(
        FileInput(filter="Python (python*)"),
        "Python to build on",
        "Give a Python of version 3.11 or later. Then only pip's own package index or mirror "
        "is needed. If this is empty, a Python is downloaded from conda-forge.",
        advanced=True,
    )
    conda_channel: str = parameter(
        Text(),
        "Channel for Python",
        "Python is downloaded from this conda channel. You can give the address of a mirror.",
        default="conda-forge",
        advanced=True,
    )
    torch_index: str | None = parameter(
        Text(),
        "Package index for PyTorch",
        "Give the address of a mirror, or of the package index for another build of PyTorch. If "
        "this is empty, the official PyTorch packages are used.",
        advanced=True,
    )

    def check(self) -> None:
        if self.cuda and sys.platform == "darwin":
            raise Refusal("There is no CUDA on macOS; untick CUDA.")
