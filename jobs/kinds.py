"""The kinds of value that a parameter can have, and how each is read from raw input.

`parse` takes what a dialog, a workflow, the command line, JSON or Python hands over. It returns
the plain value, or raises ValueError with words that complete "<PARAMETER> …".
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


def is_unset(raw: Any) -> bool:
    """Whether a raw value says nothing. QGIS hands over an empty list as `['']`."""
    if isinstance(raw, (list, tuple)):
        return all(item is None or (isinstance(item, str) and not item) for item in raw)
    return raw is None or (isinstance(raw, str) and not raw.strip())


def _items(raw: Any) -> list[Any]:
    single = isinstance(raw, (str, bytes, Mapping)) or not isinstance(raw, Iterable)
    return [raw] if single else list(raw)


def split_layer(source: str) -> tuple[str, str | None]:
    """Split `file.gpkg|layername=plots` into the file and the layer, which may be left out."""
    path, _, layer = source.partition("|layername=")
    return path, layer or None


def join_layer(path: str, layer: str) -> str:
    """Name one layer of a file, as QGIS does."""
    return f"{path}|layername={layer}"


def destination_layer(destination: str) -> str:
    """Return the layer that a GeoPackage output gets. Unless it is named, it has the file's name."""
    path, layer = split_layer(destination)
    return layer or re.sub(r"^gpkg|\W", "_", os.path.splitext(os.path.basename(path))[0])


class Kind:
    def parse(self, raw: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Text(Kind):
    def parse(self, raw: Any) -> str:
        if not isinstance(raw, str) or not raw.strip().isprintable():
            raise ValueError(f"must be one line of text, not {raw!r}")
        return raw.strip()


@dataclass(frozen=True)
class Flag(Kind):
    def parse(self, raw: Any) -> bool:
        word = str(raw).strip().lower()
        if word not in ("true", "false", "yes", "no", "1", "0"):
            raise ValueError(f"must be true or false, not {raw!r}")
        return word in ("true", "yes", "1")


@dataclass(frozen=True)
class Number(Kind):
    low: float = -math.inf
    high: float = math.inf
    whole: bool = False

    def parse(self, raw: Any) -> float:
        try:
            number = math.nan if isinstance(raw, bool) else float(raw)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number) or (self.whole and not number.is_integer()):
            raise ValueError(f"must be a {'whole ' * self.whole}number, not {raw!r}")
        if number < self.low:
            raise ValueError(f"must be at least {self.low:.10g}, not {number:.10g}")
        if number > self.high:
            raise ValueError(f"must be at most {self.high:.10g}, not {number:.10g}")
        return int(number) if self.whole else number


@dataclass(frozen=True)
class Numbers(Kind):
    """A list of numbers, or text split at commas, semicolons or spaces."""

    each: Number = Number()

    def parse(self, raw: Any) -> tuple[float, ...]:
        words: list[Any] = []
        for item in _items(raw):
            words += re.findall(r"[^\s,;\[\]]+", item) if isinstance(item, str) else [item]
        if not words:
            raise ValueError(f"must be a list of numbers, not {raw!r}")
        return tuple(self.each.parse(word) for word in words)


@dataclass(frozen=True)
class Choice(Kind):
    options: tuple[str, ...]
    many: bool = False

    def parse(self, raw: Any) -> Any:
        if self.many:
            return tuple(dict.fromkeys(map(self._one, Names().parse(list(map(str, _items(raw)))))))
        return self._one(raw)

    def _one(self, raw: Any) -> str:
        name = str(raw).strip().lower()
        if name not in self.options:
            raise ValueError(f"must be one of {', '.join(self.options)}, not {raw!r}")
        return name


@dataclass(frozen=True)
class Names(Kind):
    """A list of names, or text split at commas or semicolons."""

    def parse(self, raw: Any) -> tuple[str, ...]:
        names = [
            name.strip() for item in _items(raw) for name in re.split("[,;]", Text().parse(item))
        ]
        if not all(names):
            raise ValueError(f"has an empty name in {raw!r}")
        return tuple(names)


@dataclass(frozen=True)
class Fields(Kind):
    """The name of a field of the layer in the parameter `of` or, with `many`, a list of them."""

    of: str
    many: bool = False

    def parse(self, raw: Any) -> Any:
        if not self.many:
            return Text().parse(raw)
        return tuple(Text().parse(name) for item in _items(raw) for name in str(item).split(";"))


class Box(NamedTuple):
    left: float
    right: float
    bottom: float
    top: float
    crs: str = ""


@dataclass(frozen=True)
class Extent(Kind):
    """Written as QGIS does: `xmin,xmax,ymin,ymax [EPSG:4326]`. Without a CRS, the raster's."""

    def parse(self, raw: Any) -> Box:
        text = ",".join(map(str, _items(raw)))
        *words, rest = re.split(
            r"[\s,;]+", re.sub(r"(?<=\d)\[", " [", text).strip() + " ", maxsplit=4
        )
        numbers, crs = Numbers().parse(words), rest.strip()
        if len(numbers) != 4 or numbers[0] >= numbers[1] or numbers[2] >= numbers[3]:
            raise ValueError(f"must be xmin,xmax,ymin,ymax and perhaps [EPSG:…], not {raw!r}")
        return Box(
            numbers[0], numbers[1], numbers[2], numbers[3], crs[1:-1] if crs[:1] == "[" else crs
        )


@dataclass(frozen=True)
class FilePath(Kind):
    """A path or, with `many`, a list of them."""

    many: bool = False

    def parse(self, raw: Any) -> Any:
        return tuple(map(self._one, _items(raw))) if self.many else self._one(raw)

    def _one(self, raw: Any) -> str:
        path = os.fspath(raw) if isinstance(raw, os.PathLike) else raw
        if not isinstance(path, str) or not path or "\0" in path:
            raise ValueError(f"must name a file, not {raw!r}")
        return os.path.expanduser(path)


@dataclass(frozen=True)
class RasterInput(FilePath):
    """A raster that is read: a path, or anything else that GDAL opens."""


@dataclass(frozen=True)
class VectorInput(FilePath):
    """A vector layer that is read: a path, with `|layername=…` where a file has several."""

    geometries: tuple[str, ...] = ("polygon",)
    """`point` and `polygon`; none for a table."""


@dataclass(frozen=True)
class FileInput(FilePath):
    """A file that is read, such as a model."""

    filter: str = "ONNX models (*.onnx)"


@dataclass(frozen=True)
class Destination(FilePath):
    """Something that is written. It must end in one of `suffixes`, if there are any."""

    suffixes: tuple[str, ...] = ()

    def _one(self, raw: Any) -> str:
        path = super()._one(raw)
        if self.suffixes and not path.lower().endswith(self.suffixes):
            raise ValueError(f"must end in {self.suffixes[0]}, and {path} does not")
        return path


@dataclass(frozen=True)
class RasterDestination(Destination):
    suffixes: tuple[str, ...] = (".tif", ".tiff")


@dataclass(frozen=True)
class VectorDestination(Destination):
    """A CSV file, or a GeoPackage, of which `|layername=…` names one layer."""

    suffixes: tuple[str, ...] = (".gpkg", ".csv")

    def _one(self, raw: Any) -> str:
        path, layer = split_layer(FilePath()._one(raw))
        path = super()._one(path)
        if layer is None:
            return path
        if not path.lower().endswith(".gpkg"):
            raise ValueError(f"can name a layer only in a GeoPackage, and {path} is none")
        reserved = r"(?i)gpkg|sqlite_|rtree_|layer_styles$"
        if "|" in layer or not layer.isprintable() or re.match(reserved, layer):
            raise ValueError(f"names the layer {layer!r}, which a GeoPackage cannot have")
        return join_layer(path, layer)


@dataclass(frozen=True)
class FileDestination(Destination):
    suffixes: tuple[str, ...] = (".onnx",)
    filter: str = "ONNX models (*.onnx)"


HTML = FileDestination(suffixes=(".html", ".htm"), filter="HTML files (*.html)")


@dataclass(frozen=True)
class FolderDestination(Destination):
    pass
