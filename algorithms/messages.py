"""In the QGIS window, a message names a parameter by its label in the dialog.

The engine writes a parameter's id, such as TILE_SIZE, which is what scripts and `qgis_process` use.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from qgis import utils

from ..jobs.job import Job
from .text import tr


def with_labels(message: str, job: type[Job], layer_names: Iterable[str]) -> str:
    """Return the message with each parameter's id replaced by its label in quotation marks.

    An id that is part of a file's name, or that is also a layer's name, stays as it is.
    """
    if utils.iface is None:
        return message
    words_of_layers = {word for name in layer_names for word in re.findall(r"\w+", name)}
    labels = {
        own.name: tr(own.label) for own in job.parameters() if own.name not in words_of_layers
    }

    def label(match: re.Match[str]) -> str:
        return f"“{labels[match[0]]}”" if match[0] in labels else match[0]

    return re.sub(r"""(?<![\w./\\=:'"-])[A-Z][A-Z_]+(?![\w/\\'"-]|\.\w)""", label, message)
