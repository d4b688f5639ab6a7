"""Keep standard output for the engine's own results."""

from __future__ import annotations

import os
from typing import TextIO


def claim_standard_output() -> TextIO:
    """Return a stream to standard output, and send everything else there to standard error.

    Native libraries print to file descriptor 1, and may do so as late as the exit of the process.
    So the stream gets a copy of that descriptor, which then leads to standard error for good.
    """
    # A standard descriptor may be closed. It is filled, so that the copy cannot take its number.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    stream = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    return stream
