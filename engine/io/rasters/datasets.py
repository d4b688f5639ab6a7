"""Several open copies of one raster, because GDAL lets only one thread at a time use each."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, LifoQueue
from typing import Any

from .containers import open_dataset
from .environment import gdal_settings

_PARALLEL_DRIVERS = ("GTiff", "VRT", "JP2OpenJPEG", "SENTINEL2", "HFA", "ENVI", "EHdr", "RST")
"""The formats of which copies decode side by side. NetCDF, HDF, GRIB and PNG gain nothing by it."""

_spare_copies = threading.BoundedSemaphore(96)
"""Limits the copies of all rasters together, since macOS allows a process only 256 open files."""


class Datasets:
    """Lends a dataset to each thread that reads. Copies are opened only when all are in use."""

    def __init__(self, first: Any, path: str, may_copy: bool) -> None:
        self._path = path
        self._may_copy = may_copy and first.driver in _PARALLEL_DRIVERS
        self._copies: list[Any] = []
        self._idle: LifoQueue[Any] = LifoQueue()
        self._idle.put(first)

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        try:
            dataset = self._idle.get_nowait()
        except Empty:
            dataset = self._new_copy() or self._idle.get()
        try:
            yield dataset
        finally:
            self._idle.put(dataset)

    def _new_copy(self) -> Any:
        """Return another copy of the raster, or None if there may be no more."""
        if not (self._may_copy and _spare_copies.acquire(blocking=False)):
            return None
        try:
            with gdal_settings():
                copy = open_dataset(self._path)
        except BaseException:
            _spare_copies.release()
            raise
        self._copies.append(copy)
        return copy

    def close(self) -> None:
        """Close the copies. The first dataset belongs to the caller."""
        while self._copies:
            self._copies.pop().close()
            _spare_copies.release()
