"""The kinds of value that a parameter can have, and how each is read from raw input.

A raw value is what a dialog, a workflow, the command line, JSON or Python hands over.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


def is_unset(raw: Any) -> bool:
    """Return whether a raw value is missing or blank. QGIS hands over an empty list as `['']`."""
    if isinstance(raw, (list, tuple)):
        return all(item is None or (isinstance(item, str) and not item) for item in raw)
    return raw is None or (isinstance(raw, str) and not raw.strip())


def _items(raw: Any) -> list[Any]:
    """Return the items of a raw list. A single value becomes a list of one item."""
    is_single = isinstance(raw, (str, bytes, Mapping)) or not isinstance(raw, Iterable)
    return [raw] if is_single else list(raw)


_RESERVED_LAYER = re.compile(r"(?i)gpkg|sqlite_|rtree_|(layer_styles|qgis_projects)$")
"""This matches the names that GeoPackages and QGIS keep for their own tables."""


def split_layer(source: str) -> tuple[str, str | None]:
    """Split `file.gpkg|layername=plots` into the path and the layer, or None for no layer."""
    path, _, layer = source.partition("|layername=")
    return path, layer or None


def join_layer(path: str, layer: str) -> str:
    """Return `path|layername=layer`, which is how QGIS names one layer of a file."""
    return f"{path}|layername={layer}"


def destination_layer(destination: str) -> str:
    """Return the layer name of a GeoPackage output. By default it comes from the file's name."""
    path, layer = split_layer(destination)
    if layer:
        return layer
    name = re.sub(r"\W", "_", os.path.splitext(os.path.basename(path))[0])
    return f"_{name}" if _RESERVED_LAYER.match(name) else name


class Kind:
    """The type of a parameter's value."""

    def parse(self, raw: Any) -> Any:
        """Return the plain value for a raw one.

        A bad value raises ValueError. Its message is the rest of a sentence that begins with the
        parameter's id, such as "must be true or false".
        """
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
    """A finite number from `low` to `high`, both included. With `whole`, it is an integer."""

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False

    def parse(self, raw: Any) -> float:
        try:
            number = math.nan if isinstance(raw, bool) else float(raw)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number) or (self.whole and not number.is_integer()):
            expected = "a whole number" if self.whole else "a number"
            raise ValueError(f"must be {expected}, not {raw!r}")
        if number < self.low:
            raise ValueError(f"must be at least {self.low:.10g}, not {number:.10g}")
        if number > self.high:
            raise ValueError(f"must be at most {self.high:.10g}, not {number:.10g}")
        return int(number) if self.whole else number


@dataclass(frozen=True)
class Numbers(Kind):
    """A list of numbers, or text split at commas, semicolons or spaces."""

    item_kind: Number = Number()

    def parse(self, raw: Any) -> tuple[float, ...]:
        words: list[Any] = []
        for item in _items(raw):
            words += re.findall(r"[^\s,;\[\]]+", item) if isinstance(item, str) else [item]
        if not words:
            raise ValueError(f"must be a list of numbers, not {raw!r}")
        return tuple(self.item_kind.parse(word) for word in words)


@dataclass(frozen=True)
class Choice(Kind):
    """One of `options` or, with `many`, a list of them without repeats."""

    options: tuple[str, ...]
    many: bool = False

    def parse(self, raw: Any) -> Any:
        if not self.many:
            return self._parse_one(raw)
        names = Names().parse([str(item) for item in _items(raw)])
        return tuple(dict.fromkeys(self._parse_one(name) for name in names))

    def _parse_one(self, raw: Any) -> str:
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
    """The name of a field of a vector layer or, with `many`, a list of such names."""

    of: str
    """The id of the parameter that holds the layer."""
    many: bool = False
    as_list: bool = False
    """Whether the value is a list, although the dialog offers only one field."""

    def parse(self, raw: Any) -> Any:
        if not (self.many or self.as_list):
            return Text().parse(raw)
        return tuple(Text().parse(name) for item in _items(raw) for name in str(item).split(";"))


class Box(NamedTuple):
    """A rectangle in map coordinates. An empty `crs` means the CRS of the raster."""

    left: float
    right: float
    bottom: float
    top: float
    crs: str = ""


@dataclass(frozen=True)
class Extent(Kind):
    """A rectangle, written as in QGIS: `xmin,xmax,ymin,ymax [EPSG:4326]`. The CRS is optional."""

    def parse(self, raw: Any) -> Box:
        text = ",".join(map(str, _items(raw)))
        # The added spaces make the CRS a piece of its own, which is empty if there is no CRS.
        text = re.sub(r"(?<=\d)\[", " [", text).strip() + " "
        *words, crs = re.split(r"[\s,;]+", text, maxsplit=4)
        numbers = Numbers().parse(words)
        if len(numbers) != 4 or numbers[0] >= numbers[1] or numbers[2] >= numbers[3]:
            raise ValueError(
                f"must be xmin,xmax,ymin,ymax, with an optional [EPSG:…] after it, not {raw!r}"
            )
        left, right, bottom, top = numbers
        crs = crs.strip()
        if crs.startswith("["):
            crs = crs[1:-1]
        return Box(left, right, bottom, top, crs)


@dataclass(frozen=True)
class FilePath(Kind):
    """A path or, with `many`, a list of them."""

    many: bool = False

    def parse(self, raw: Any) -> Any:
        return tuple(map(self._parse_one, _items(raw))) if self.many else self._parse_one(raw)

    def _parse_one(self, raw: Any) -> str:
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
    """The layers that are accepted: `point`, `polygon`, or `table` for any, with or without geometry."""


@dataclass(frozen=True)
class FileInput(FilePath):
    """A file that is read, such as a model."""

    filter: str = "ONNX models (*.onnx)"


@dataclass(frozen=True)
class Destination(FilePath):
    """A path that is written. It must end in one of `suffixes`, if there are any."""

    suffixes: tuple[str, ...] = ()

    def _parse_one(self, raw: Any) -> str:
        path = super()._parse_one(raw)
        if self.suffixes and not path.lower().endswith(self.suffixes):
            raise ValueError(f"must end in {self.suffixes[0]}, but {path} does not")
        return path


@dataclass(frozen=True)
class RasterDestination(Destination):
    suffixes: tuple[str, ...] = (".tif", ".tiff")


@dataclass(frozen=True)
class VectorDestination(Destination):
    """A CSV or XLSX file, or a GeoPackage. In a GeoPackage, `|layername=…` names the layer to write."""

    suffixes: tuple[str, ...] = (".gpkg", ".csv", ".xlsx")

    def _parse_one(self, raw: Any) -> str:
        path, layer = split_layer(FilePath()._parse_one(raw))
        path = super()._parse_one(path)
        if layer is None:
            return path
        if not path.lower().endswith(".gpkg"):
            raise ValueError(f"can name a layer only in a GeoPackage, and {path} is not one")
        if "|" in layer or not layer.isprintable() or _RESERVED_LAYER.match(layer):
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
