"""The engine's part of the `setup` job: check that it works, and list its versions and devices."""

from __future__ import annotations

import importlib
import importlib.util
import platform
import sys
from collections.abc import Callable

from ...jobs.job import Results
from ...jobs.setup import Setup
from ..backends.gpu import has_gpu
from ..support.feedback import Feedback
from ..support.threads import cores

_PACKAGES = (
    "numpy",
    "scipy",
    "rasterio",
    "pyogrio",
    "shapely",
    "matplotlib",
    "onnx",
    "onnxruntime",
)


def run(job: Setup, feedback: Feedback) -> Results:
    from ..backends import cuda, openvino

    lines = [f"Python {platform.python_version()}: {sys.executable}"]
    optional = [
        name for name in ("openvino", "torch", "distributed") if importlib.util.find_spec(name)
    ]
    for name in (*_PACKAGES, *optional):
        lines.append(f"{name} {importlib.import_module(name).__version__}")
    lines.append(f"CPU: {cores()} cores; {', '.join(openvino.precisions() or ['float32'])}")
    # An obstacle function returns why the GPU cannot be used, or None if it can.
    obstacles: dict[str, Callable[[], str | None]] = {"Prediction": cuda.obstacle}
    if "torch" in optional:
        from ..training import devices

        obstacles["Training"] = devices.obstacle
    for work, obstacle in obstacles.items():
        reason = obstacle() if has_gpu() else "no NVIDIA GPU was found"
        if reason:
            lines.append(f"{work} runs on the CPU, because {reason}.")
        else:
            lines.append(f"{work} runs on the GPU.")
        if reason and job.cuda:
            feedback.warning(lines[-1])
    if "torch" not in optional:
        lines.append("Training is not installed.")
    for line in lines:
        feedback.info(line)
    return {"PYTHON": sys.executable, "TEXT": "\n".join(lines)}
