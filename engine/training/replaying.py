"""Record a training step as a CUDA graph, and replay it.

A step of a small network is hundreds of tiny operations. Python takes longer to start each of them
than the GPU takes to do it, and a graph starts them all at once.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

PLAIN_STEPS = 3
"""This many steps come before the recording. They let PyTorch make what it makes only once."""


class Replayed:
    """Calls a step plainly at first, and from then on replays it. If recording fails, it stays plain.

    The step must depend on nothing but tensors, whose shapes never change. It must be called on a
    stream of its own, and no other thread may use the GPU until it has been recorded.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._calls = 0
        self._inputs: list[Tensor] = []
        self._recording: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    @property
    def is_recorded(self) -> bool:
        return self._recording is not None

    def __call__(self, *inputs: Tensor) -> Tensor:
        # A graph always reads from the same memory.
        self._inputs = self._inputs or [torch.empty_like(own, device="cuda") for own in inputs]
        for fixed, own in zip(self._inputs, inputs, strict=True):
            fixed.copy_(own)
        self._calls += 1
        if self._calls == PLAIN_STEPS + 1:
            with suppress(RuntimeError):
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                    result = self._step(*self._inputs)
                self._recording = graph, result
        if self._recording is None:
            return self._step(*self._inputs)
        graph, result = self._recording
        graph.replay()
        return result.clone()
