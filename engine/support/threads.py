"""Run the stages of a job at the same time in threads, with results in order and bounded memory."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Self, TypeVar

import psutil

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_PER_CORE = 160 << 20
_MEMORY_SHARE = 1 / 12
"""One stage of a job takes at most that much memory for each core, and this share of all."""


def allowed_cores() -> int:
    """Return how many physical cores the system lets this process use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, _physical_cores() or allowed or 1)


@cache
def _physical_cores() -> int | None:
    count: int | None = psutil.cpu_count(logical=False)
    return count


def cores() -> int:
    """Return how many cores a job uses: TERRASIGMA_THREADS if that is set, and otherwise all."""
    chosen = os.environ.get("TERRASIGMA_THREADS", "")
    return max(1, int(chosen)) if chosen.isdecimal() else allowed_cores()


def threads_for(bytes_each: float) -> int:
    """Return how many threads should do work that takes this much memory in each."""
    allowed = min(_BYTES_PER_CORE * cores(), _MEMORY_SHARE * psutil.virtual_memory().total)
    return max(1, min(cores(), int(allowed / max(1, bytes_each))))


class Pipeline:
    """A context manager that runs work in threads.

    On exit, it cancels the work that has not started, and waits for the work that is running.
    """

    def __init__(self) -> None:
        self._pools: list[ThreadPoolExecutor] = []

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        workers: int = 1,
        lead: int | None = None,
    ) -> Iterator[Result]:
        """Yield `function(item)` for each item, in order.

        The calls run in `workers` threads, up to `lead` items ahead of the consumer. By default
        that is one for each thread.
        """
        pool = ThreadPoolExecutor(workers)
        self._pools.append(pool)
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (lead or workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def start(self, work: Callable[[], Result]) -> Future[Result]:
        """Do one piece of work in a thread of its own."""
        self._pools.append(ThreadPoolExecutor(1))
        return self._pools[-1].submit(work)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for pool in self._pools:
            pool.shutdown(wait=False, cancel_futures=True)
        for pool in self._pools:
            pool.shutdown()
