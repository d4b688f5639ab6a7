"""Whether a job runs on the GPU. It never falls back to the CPU without saying why."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable

from ...jobs.errors import Refusal
from ..support.feedback import Feedback


def has_gpu() -> bool:
    """Whether NVIDIA's driver sees a GPU, whatever Python's packages can do with it."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0


def on_gpu(device: str, obstacle: Callable[[], str | None], feedback: Feedback) -> bool:
    """`obstacle` says why a GPU that is there cannot be used, if it cannot."""
    if device == "cpu":
        return False
    present = has_gpu()
    reason = obstacle() if present else "no NVIDIA GPU was found"
    if reason and device == "cuda":
        raise Refusal(f"DEVICE is cuda, but {reason}; set it to auto or cpu.")
    if reason and present:
        feedback.warning(f"The GPU is not used, because {reason}.")
    return not reason
