"""The device and the floating-point precision of training, and the threads of its members."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from ..backends.gpu import on_gpu
from ..support.feedback import Feedback
from ..support.threads import allowed_cores, cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_MEMBERS_PER_CORE = 3


@dataclass(frozen=True)
class Device:
    """The processor that training runs on, and the precision in which the networks compute."""

    kind: str
    """PyTorch's name for the processor: `cpu` or `cuda`."""
    dtype: torch.dtype

    def autocast(self) -> torch.autocast:
        """Return a context in which a network computes in this precision."""
        # A recorded step must convert the weights anew each time.
        is_narrow = self.dtype != torch.float32
        return torch.autocast(self.kind, self.dtype, enabled=is_narrow, cache_enabled=False)

    def new_stream(self) -> Callable[[], AbstractContextManager[object]]:
        """Return a maker of contexts in which one member's work runs beside that of the others."""
        if self.kind == "cpu":
            return nullcontext
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]

        def on_stream() -> AbstractContextManager[object]:
            stream.wait_stream(torch.cuda.default_stream())
            return torch.cuda.stream(stream)

        return on_stream

    def __str__(self) -> str:
        """Return words for the log, such as "the CPU, in float32"."""
        name = f"GPU ({torch.cuda.get_device_name()})" if self.kind == "cuda" else "CPU"
        return f"the {name}, in {str(self.dtype).removeprefix('torch.')}"


def obstacle() -> str | None:
    """Return why PyTorch cannot use the GPU, in words that follow "because", or None if it can."""
    if torch.version.cuda is None:
        return "this engine has PyTorch's CPU build (run “Set up the engine” with CUDA)"
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"PyTorch cannot use it ({str(error).splitlines()[0]})"
    return None


@contextmanager
def limited_threads() -> Iterator[None]:
    """Hold PyTorch and the linear algebra libraries to the cores that the job may use."""
    threads_before = torch.get_num_threads()
    with threadpool_limits(cores(), "blas"):
        torch.set_num_threads(cores())
        try:
            yield
        finally:
            torch.set_num_threads(threads_before)


def choose_device(wanted: str, feedback: Feedback) -> Device:
    """Return the device for `wanted`, which is `auto`, `cpu` or `cuda`, with a fast precision."""
    if on_gpu(wanted, obstacle, feedback):
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Device("cuda", torch.bfloat16 if has_bfloat16 else torch.float16)
    # A CPU without these instructions emulates bfloat16, which is many times slower than float32.
    has_bfloat16 = (
        torch.cpu._is_avx512_bf16_supported()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )
    return Device("cpu", torch.bfloat16 if has_bfloat16 else torch.float32)


@contextmanager
def member_threads(
    count: int,
) -> Iterator[Callable[[Callable[[Item], Result], Iterable[Item]], list[Result]]]:
    """Yield a function like `map`, which runs `count` members side by side in their own threads.

    Threads that share one operation wait for each other, so one busy core would stall them all.
    A member therefore gets several threads only if that leaves a core free for other programs.
    """
    threads_before = torch.get_num_threads()
    threads_per_member = max(1, (cores() - 1) // count)
    torch.set_num_threads(threads_per_member)
    # More members than cores share them evenly, but would take further cores if there are any.
    members_per_core = _MOST_MEMBERS_PER_CORE if cores() >= allowed_cores() else 1
    workers = min(count, members_per_core * cores())
    pool = ThreadPoolExecutor(
        workers, initializer=torch.set_num_threads, initargs=(threads_per_member,)
    )
    try:
        yield lambda function, items: list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads_before)
