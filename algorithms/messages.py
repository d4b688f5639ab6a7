"""Replace parameter ids in messages with the labels that the dialog shows.

The engine writes a parameter's id, such as TILE_SIZE, because scripts and `qgis_process` use ids.
The ids are replaced only when the QGIS window is open.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from qgis import utils

from ..jobs.job import Job
from .text import tr

_POSSIBLE_ID = re.compile(r"""(?<![\w./\\=:'"-])[A-Z][A-Z_]+(?![\w/\\'"-]|\.\w)""")
"""This matches a word in upper case, unless it is quoted or is part of a path or a file name."""


def with_labels(message: str, job: type[Job], layer_names: Iterable[str]) -> str:
    """Return the message with each parameter's id replaced by its label in quotation marks.

    An id that is part of a file's name, or that is also a layer's name, stays as it is.
    """
    if utils.iface is None:
        return message
    words_of_layers = {word for name in layer_names for word in re.findall(r"\w+", name)}
    labels = {
        spec.name: tr(spec.label) for spec in job.parameters() if spec.name not in words_of_layers
    }

    def label(match: re.Match[str]) -> str:
        return f"“{labels[match[0]]}”" if match[0] in labels else match[0]

    return _POSSIBLE_ID.sub(label, message)
