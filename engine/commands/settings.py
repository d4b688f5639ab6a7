"""Hand a job's values to the code below, which does not know the job classes."""

from __future__ import annotations

import dataclasses
from typing import TypeVar

from ...jobs.job import Job

Settings = TypeVar("Settings")


def settings_of(job: Job, kind: type[Settings]) -> Settings:
    """Return a dataclass whose fields have the job's values of the same names."""
    names = [own.name for own in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: getattr(job, name) for name in names})
