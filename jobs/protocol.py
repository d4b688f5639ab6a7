"""What the plugin and the engine say to each other: one JSON object per line.

The plugin sends `{"job": id, "values": {…}}`. The engine answers with events, each an object with
one key: any number of `progress` (0 to 1), `info`, `warning` and `partial` (a folder of unfinished
files, to remove if the engine is killed), and then one `result` or `error`.
"""

from __future__ import annotations

import json
from typing import Any

from . import JOBS
from .errors import Refusal
from .job import Job

NODATA_TAG = "TERRASIGMA_NODATA"
"""A band's tag for the nodata that a user set in QGIS: JSON pairs of a lowest and a highest value."""
ROW_FIELD = "terrasigma_row"
"""The row id in a layer that the plugin has exported. It is none of the user's fields."""


def encode_job(job: Job) -> str:
    return json.dumps({"job": job.id, "values": job.values()}) + "\n"


def decode_job(line: str | bytes) -> Job:
    try:
        request = json.loads(line)
        kind, values = JOBS[request["job"]], {**request["values"]}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Refusal(
            f'A request must be {{"job": …, "values": {{…}}}} with one of {", ".join(JOBS)}.'
        ) from None
    return kind.from_values(values)


def encode_event(event: str, value: Any) -> str:
    return json.dumps({event: value}) + "\n"


def decode_event(line: str | bytes) -> tuple[str, Any]:
    [(event, value)] = json.loads(line).items()
    return event, value
