"""Round a convolution's weights to int8, so that its result changes as little as possible."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_NEIGHBOUR_CORRELATION = 0.85
"""How alike a layer's inputs are at neighbouring pixels. On real imagery it is 0.6 to 0.95."""

_MOST_TAPS = 49
"""A kernel with more taps than this is rounded without compensation. A tap is one position."""


def _compensation(kernel_shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return how much of each tap's rounding error the later taps of the kernel take over.

    This is the rule of GPTQ (Frantar et al. 2023). But the correlation of the inputs is not
    measured on data: it is assumed to fall with the distance between the taps.
    """
    places = np.indices(kernel_shape).reshape(len(kernel_shape), -1).T
    correlation = _NEIGHBOUR_CORRELATION ** np.abs(places[:, None] - places).sum(axis=2)
    factor = np.linalg.cholesky(np.linalg.inv(correlation + 0.02 * np.eye(len(places)))).T
    shares: NDArray[np.float32] = (factor / np.diag(factor)[:, None]).astype(np.float32)
    return shares


def round_kernel(kernel: NDArray[Any], in_pairs: bool) -> tuple[NDArray[np.int8], NDArray[Any]]:
    """Return integer weights in the shape (output, input, …), and each output channel's step.

    A processor without the VNNI instructions sums the products of two neighbouring input channels
    in 16 bits. `in_pairs` keeps the sum of their weights within 128, so that no input can overflow
    those 16 bits.
    """
    outputs, inputs = kernel.shape[:2]
    taps = kernel.reshape(outputs, inputs, -1).transpose(2, 0, 1).copy()
    firsts, seconds = slice(0, inputs - 1, 2), slice(1, None, 2)
    in_pairs = in_pairs and inputs > 1
    largest = np.abs(taps).max(axis=(0, 2))
    if in_pairs:
        largest = np.maximum(
            largest, np.abs(taps[..., firsts] + taps[..., seconds]).max(axis=(0, 2))
        )
    steps = np.maximum(largest, 1e-20) / 127
    taps /= steps[:, None]
    shares = _compensation(kernel.shape[2:]) if len(taps) <= _MOST_TAPS else None
    errors = np.empty_like(taps)
    integers = np.empty(taps.shape, np.int8)
    for number, tap in enumerate(taps):
        if number > 0 and shares is not None:
            tap = tap - np.einsum("t,toi->oi", shares[:number, number], errors[:number])
        rounded = np.rint(tap).clip(-127, 127)
        if in_pairs:
            first = rounded[:, firsts]
            rounded[:, seconds] = rounded[:, seconds].clip(-128 - first, 128 - first)
        errors[number] = tap - rounded
        integers[number] = rounded
    return np.ascontiguousarray(integers.transpose(1, 2, 0)).reshape(kernel.shape), steps
