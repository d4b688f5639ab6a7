"""Where training runs, and in which numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

from ..backends.gpu import on_gpu
from ..support.feedback import Feedback
from ..support.threads import cores

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Device:
    kind: str
    numbers: torch.dtype

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.kind, self.numbers, enabled=self.numbers != torch.float32)

    def __str__(self) -> str:
        name = f"GPU ({torch.cuda.get_device_name()})" if self.kind == "cuda" else "CPU"
        return f"the {name}, in {str(self.numbers).removeprefix('torch.')}"


def obstacle() -> str | None:
    if torch.version.cuda is None:
        return "this engine has PyTorch's CPU build (run setup with CUDA)"
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"PyTorch cannot use it ({str(error).splitlines()[0]})"
    return None


def choose_device(wanted: str, feedback: Feedback) -> Device:
    if on_gpu(wanted, obstacle, feedback):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return Device("cuda", torch.bfloat16 if native else torch.float16)
    # Elsewhere bfloat16 is emulated, and many times slower than float32.
    native = (
        torch.cpu._is_avx512_bf16_supported()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )
    return Device("cpu", torch.bfloat16 if native else torch.float32)


@contextmanager
def member_threads(
    count: int,
) -> Iterator[Callable[[Callable[[Item], Result], Iterable[Item]], list[Result]]]:
    """A `map` that gives each of `count` members threads of its own.

    Threads that share one operation wait for each other, so one busy core would stall them all.
    Members share cores only where that leaves one for other programs.
    """
    before, each = torch.get_num_threads(), max(1, (cores() - 1) // count)
    torch.set_num_threads(each)
    workers = min(count, 3 * cores())
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(each,))
    try:
        yield lambda function, items: list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)
