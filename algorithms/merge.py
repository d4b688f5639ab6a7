"""The Processing algorithm for the `merge` job."""

from ..jobs.merge import Merge
from .base import JobAlgorithm


class MergeAlgorithm(JobAlgorithm):
    job = Merge
