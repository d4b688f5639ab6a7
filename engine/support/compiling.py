"""How loops over pixels are compiled, where numpy would take longer than the networks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

# Reordering is allowed, which lets the loops over pixels be vectorised; dropping NaN is not.
compiled: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"}
)
