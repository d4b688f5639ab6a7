"""The decorator that compiles loops over pixels with numba.

It is used where the same work in numpy would take longer than running the networks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

# The compiler may reorder arithmetic, which lets it vectorise the loops. It may not assume that
# there is no NaN.
compiled: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"}
)
