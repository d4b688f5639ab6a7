"""Read text that does not state its encoding, which is then UTF-8 or Windows-1252."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from bs4 import UnicodeDammit

BYTE_FOR_BYTE = "ISO-8859-1"
"""The encoding in which each byte is one character, so that the bytes can be had back."""

_CODE_PAGE_OFFSET = 29
"""The byte of a .dbf file that names its code page."""

_SYSTEM_CODE_PAGE = b"\x57"
"""It stands for the code page of whichever system wrote the file. GDAL takes it for ISO-8859-1."""


def decoded(data: bytes) -> str:
    """Return the text. A byte-order mark is honoured, and removed."""
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def lacks_encoding(file: Path, info: dict[str, Any]) -> bool:
    """Return whether a file is a shapefile that states no encoding. `info` is from pyogrio."""
    if info["driver"] != "ESRI Shapefile":
        return False
    if info["encoding"] != "UTF-8":  # GDAL converts the text to UTF-8 if it knows the encoding.
        return True
    if _beside(file, ".cpg") or not (attributes := _beside(file, ".dbf")):
        return False
    with attributes.open("rb") as opened:
        return opened.read(_CODE_PAGE_OFFSET + 1).endswith(_SYSTEM_CODE_PAGE)


def _beside(file: Path, suffix: str) -> Path | None:
    """Return the file with the same name and this suffix, in lower or upper case, if it exists."""
    return next(filter(Path.exists, map(file.with_suffix, (suffix, suffix.upper()))), None)


def decoded_table(table: pa.Table) -> pa.Table:
    """Decode the field names and the texts of a table that was read in `BYTE_FOR_BYTE`.

    Each text is decoded on its own, because a shapefile may cut one in the middle of a character.
    """

    def decode(text: str | None) -> str | None:
        return text if not text or text.isascii() else decoded(text.encode(BYTE_FOR_BYTE))

    def decode_column(column: Any) -> Any:
        if not pa.types.is_string(column.type):
            return column
        texts = pc.unique(column)
        right_texts = pa.array(map(decode, texts.to_pylist()), pa.string())
        return right_texts.take(pc.index_in(column, texts))

    return pa.table(list(map(decode_column, table.columns)), list(map(decode, table.column_names)))
