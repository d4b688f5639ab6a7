"""Whether this computer's NVIDIA GPU can run the engine, found out before anything is downloaded."""

from __future__ import annotations

import re
import shutil
from typing import NamedTuple

from .processes import Process
from .text import tr

LEAST_CAPABILITY, LEAST_DRIVER = 7.5, 580
"""The builds for CUDA 13 need these."""


class Card(NamedTuple):
    name: str
    capability: float
    driver: int

    @property
    def obstacle(self) -> str | None:
        """Why CUDA will not work on it, or None if it will."""
        if 0 < self.capability < LEAST_CAPABILITY:
            message = tr(
                "{} is too old for CUDA; the oldest GPUs that work are the GTX 16 and the T4."
            )
            return message.format(self.name)
        if self.driver < LEAST_DRIVER:
            message = tr("{} has driver {}, and CUDA needs {} or later; update it at nvidia.com.")
            return message.format(self.name, self.driver, LEAST_DRIVER)
        return None


def first_card() -> Card | None:
    """Return the first NVIDIA GPU, which is the one that the engine uses."""
    if not (program := shutil.which("nvidia-smi")):
        return None
    # An old driver refuses the question for the compute capability.
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        process = Process([program, f"--query-gpu={fields}", "--format=csv,noheader"])
        process.stop(wait_seconds=10)
        answer = "".join(process.lines(lambda: False))
        if found := re.match(r"([^,\n]+), (\d+)[\d.]*(?:, ([\d.]+))?", answer):
            return Card(found[1], float(found[3] or 0), int(found[2]))
    return None
