"""Decide whether a job runs on the GPU. If a GPU is there but cannot be used, the log says why."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable

from ...jobs.errors import Refusal
from ..support.feedback import Feedback


def has_gpu() -> bool:
    """Return whether NVIDIA's driver sees a GPU, even one that Python's packages cannot use."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0


def on_gpu(device: str, obstacle: Callable[[], str | None], feedback: Feedback) -> bool:
    """Return whether a job with this DEVICE runs on the GPU. Refuse `cuda` if it cannot.

    `obstacle` returns the reason why the machine's GPU cannot be used, or None if it can.
    """
    if device == "cpu":
        return False
    present = has_gpu()
    reason = obstacle() if present else "no NVIDIA GPU was found"
    if reason and device == "cuda":
        raise Refusal(f"DEVICE is cuda, but {reason}; set it to auto or cpu.")
    if reason and present:
        feedback.warning(f"The GPU is not used, because {reason}.")
    return not reason
