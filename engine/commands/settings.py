"""Copy a job's values into plain settings, for the packages that do not know the job classes."""

from __future__ import annotations

import dataclasses
from typing import TypeVar

from ...jobs.job import Job

Settings = TypeVar("Settings")


def settings_of(job: Job, settings_class: type[Settings]) -> Settings:
    """Make a dataclass of settings, filling each field from the job's field of the same name."""
    names = [field.name for field in dataclasses.fields(settings_class)]  # type: ignore[arg-type]
    return settings_class(**{name: getattr(job, name) for name in names})
