"""What the plugin and the engine say to each other: one JSON object per line.

The plugin sends `{"job": id, "values": {…}, "layer_names": {source: name}}`. The engine answers
with events, each an object with one key:

- `progress` holds a number from 0 to 1. `info` and `warning` hold a line for the log.
- `partial` names a folder of unfinished files, which the plugin removes if the engine is killed.
- `release` lists files or layers that are about to be replaced. The engine waits until the plugin
  has closed them and sent an empty line. It must then not be killed until it has sent `reopen`.
- The last event of a job is `result`, `error` or `impossible`. An `impossible` event holds the
  arguments of an `ImpossibleOutput`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from . import JOBS
from .errors import Refusal
from .job import Job


def encode_job(job: Job, layer_names: Mapping[str, str] | None = None) -> str:
    """Return the line that asks the engine to run a job.

    `layer_names` holds the name that each of the job's sources has in the QGIS project.
    """
    request = {"job": job.id, "values": job.values(), "layer_names": dict(layer_names or {})}
    return json.dumps(request) + "\n"


def decode_job(line: str | bytes) -> Job:
    try:
        request = json.loads(line)
        job_class = JOBS[request["job"]]
        values = {**request["values"]}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Refusal(
            f'A request must be {{"job": …, "values": {{…}}}} with one of {", ".join(JOBS)}.'
        ) from None
    return job_class.from_values(values)


def decode_layer_names(line: str | bytes) -> dict[str, str]:
    return dict(json.loads(line).get("layer_names", {}))


def encode_event(event: str, value: Any) -> str:
    return json.dumps({event: value}) + "\n"


def decode_event(line: str | bytes) -> tuple[str, Any]:
    [(event, value)] = json.loads(line).items()
    return event, value
