"""`merge` in Processing."""

from ..jobs.merge import Merge
from .base import JobAlgorithm


class MergeAlgorithm(JobAlgorithm):
    job = Merge
