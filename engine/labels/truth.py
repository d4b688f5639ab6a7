"""A job's labels, of whichever kind."""

from __future__ import annotations

from collections.abc import Sequence

from ...jobs.labels import Labelled
from ..feedback import Feedback
from .features import FeatureLabels
from .pairing import Located
from .rasters import RasterLabels

Truth = RasterLabels | FeatureLabels


def open_truth(job: Labelled, scenes: Sequence[Located], feedback: Feedback) -> Truth:
    return FeatureLabels(job) if job.points else RasterLabels(job, scenes, feedback)
