"""The parameter NODATA, which the jobs that read the user's data share."""

from __future__ import annotations

from dataclasses import dataclass

from .job import Job, parameter
from .kinds import Numbers


@dataclass(frozen=True)
class TakesNodata(Job):
    """A job in which the user can say which values of the inputs are missing."""

    nodata: tuple[float, ...] | None = parameter(
        Numbers(),
        "Missing values",
        "These values mean missing in all inputs, besides the nodata value that a file states. If "
        "this is empty, codes such as -9999 are missing where they lie far outside the other "
        "values, and so is an image's border of zeros.",
        advanced=True,
    )
