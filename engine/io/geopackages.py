"""Add or replace one layer of a GeoPackage, and leave the rest of the file as it is.

GDAL writes the layer into a copy. SQLite then writes the copy back in one transaction. So the
layer appears whole or not at all, and a program that has the file open can go on using it.
"""

from __future__ import annotations

import errno
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ...jobs.errors import Refusal
from ...jobs.kinds import destination_layer, join_layer, split_layer

_WAIT_SECONDS = 10
"""How long to wait for another program that has locked the file."""


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _layer_kinds(database: sqlite3.Connection) -> dict[str, str]:
    """Return the kind of each layer, by its name in lower case."""
    rows = database.execute("SELECT table_name, data_type FROM gpkg_contents")
    return {name.lower(): kind for name, kind in rows}


def _places(database: sqlite3.Connection, layer: str) -> dict[str, int]:
    """Return the layer's row in each of the tables that give a GeoPackage's layers their order."""
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    return {
        table: row
        for table in tables & {"gpkg_contents", "gpkg_geometry_columns"}
        for (row,) in database.execute(
            f"SELECT rowid FROM {table} WHERE table_name = ? COLLATE NOCASE", [layer]
        )
    }


class StagedLayer:
    """A layer that is written into a copy of a GeoPackage first, and into the file itself later.

    `copy` is the path of that copy.
    """

    def __init__(self, destination: str, copy: Path) -> None:
        self._destination, self.copy = destination, copy
        self.file = Path(os.path.realpath(split_layer(destination)[0]))
        self.name = destination_layer(destination)
        self._original: sqlite3.Connection | None = None
        self._copied_version = 0
        """The data version that the original had when it was copied."""
        self._has_other_layers = False

    @property
    def source(self) -> str:
        """The source that opens the finished layer. It names the layer if the file has others."""
        if self._has_other_layers:
            return join_layer(split_layer(self._destination)[0], self.name)
        return self._destination

    def is_new_file(self) -> bool:
        """Return whether there is no GeoPackage to add to. The copy then becomes the file."""
        return self._original is None and not _is_database(self.file)

    def check(self) -> None:
        """Refuse a GeoPackage that is damaged or locked, or that uses the name for another thing."""
        if self.is_new_file():
            return
        if not os.access(self.file, os.W_OK):
            raise PermissionError(errno.EACCES, "it is write-protected", str(self.file))
        with self._open_original() as original:
            self._data_version(original)  # This fails if the file is locked.
            obstacle = self._obstacle(original)
        if obstacle:
            raise Refusal(
                f"{self.file} already has a {obstacle} called {self.name}; name another layer, as "
                f"in {join_layer(self.file.name, 'results')}."
            )

    def _obstacle(self, database: sqlite3.Connection) -> str | None:
        """Return the kind of thing that has the layer's name, if it must not be replaced."""
        query = "SELECT type FROM sqlite_master WHERE name = ? COLLATE NOCASE"
        [in_database] = database.execute(query, [self.name]).fetchone() or [None]
        kind = _layer_kinds(database).get(self.name.lower())
        if kind not in (None, "features", "attributes"):
            return "raster"
        return None if kind and in_database == "table" else in_database

    def write(self, write_layer: Callable[[Path, str], None]) -> None:
        """Copy the GeoPackage, and call `write_layer` with the copy's path and the layer's name."""
        self._write_layer = write_layer
        self.copy.unlink(missing_ok=True)
        if self.is_new_file():
            write_layer(self.copy, self.name)
            return
        with self._open_original() as original:
            self._copied_version = self._data_version(original)
            other_layers = _layer_kinds(original).keys() - {self.name.lower(), "ogr_empty_table"}
            with closing(sqlite3.connect(self.copy)) as copy:
                original.backup(copy, progress=_stop_if_locked)
                places = _places(copy, self.name)
            write_layer(self.copy, self.name)
            with closing(sqlite3.connect(self.copy)) as copy, copy:
                # If GDAL cannot open the copy, pyogrio starts a new file without the other layers.
                if not other_layers <= _layer_kinds(copy).keys():
                    raise sqlite3.DatabaseError("GDAL cannot open it")
                # GDAL has moved a replaced layer to the end. It goes back to its place, because
                # projects that name only the file show its first layer.
                for table, row in places.items():
                    update = f"UPDATE {table} SET rowid = ? WHERE table_name = ?"
                    copy.execute(update, [row, self.name])
        self._has_other_layers = bool(other_layers)

    def write_back(self) -> None:
        """Write the copy back into the existing GeoPackage.

        If another program has saved to the file meanwhile, the copy is first made again, so that
        its changes are kept.
        """
        while True:
            was_copied = self._original is not None
            with self._open_original() as original, closing(sqlite3.connect(self.copy)) as copy:
                if was_copied and self._data_version(original) == self._copied_version:
                    copy.backup(original, progress=_stop_if_locked)
                    return
            self.write(self._write_layer)

    def close(self) -> None:
        if self._original is not None:
            self._original.close()

    @contextmanager
    def _open_original(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection to the original file, and turn SQLite's errors into a Refusal."""
        try:
            if self._original is None:
                self._original = sqlite3.connect(self.file, _WAIT_SECONDS, isolation_level=None)
            yield self._original
        except sqlite3.Error as error:
            raise Refusal(
                f"The layer {self.name} cannot be written into {self.file} ({error}). Check that "
                "the file is an undamaged GeoPackage, that no other program is writing to it and "
                "that the disk has room; or give the output another name."
            ) from error

    @staticmethod
    def _data_version(original: sqlite3.Connection) -> int:
        """Wait for other writers, and return a number that changes whenever one has saved."""
        original.execute("BEGIN IMMEDIATE")
        [(version,)] = original.execute("PRAGMA data_version")
        original.execute("ROLLBACK")
        return int(version)


def _stop_if_locked(status: int, remaining: int, total: int) -> None:
    """Stop an SQLite backup if the database is locked. It would otherwise wait for ever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise sqlite3.OperationalError("database is locked")
