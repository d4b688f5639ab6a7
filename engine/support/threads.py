"""Run the stages of a job at the same time in threads, with results in order and bounded memory."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import Self, TypeVar

import psutil

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """Return how many physical cores this process may use, or TERRASIGMA_THREADS if it is set."""
    if (chosen := os.environ.get("TERRASIGMA_THREADS", "")).isdecimal():
        return max(1, int(chosen))
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, psutil.cpu_count(logical=False) or allowed or 1)


class Pipeline:
    """A context manager that runs work in threads.

    On exit, it cancels the work that has not started, and waits for the work that is running.
    """

    def __init__(self) -> None:
        self._pools: list[ThreadPoolExecutor] = []

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], workers: int = 1
    ) -> Iterator[Result]:
        """Yield `function(item)` for each item, in order.

        The calls run in `workers` threads, up to `workers` items ahead of the consumer.
        """
        pool = ThreadPoolExecutor(workers)
        self._pools.append(pool)
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def start(self, work: Callable[[], Result]) -> Future[Result]:
        """Do one piece of work in a thread of its own."""
        self._pools.append(ThreadPoolExecutor(1))
        return self._pools[-1].submit(work)

    def ahead(self, items: Iterator[Item]) -> Iterator[Item]:
        """Yield the items, while another thread produces the next one. No item may be None."""
        for item in self.map(lambda _: next(items, None), count()):
            if item is None:
                return
            yield item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for pool in self._pools:
            pool.shutdown(wait=False, cancel_futures=True)
        for pool in self._pools:
            pool.shutdown()
