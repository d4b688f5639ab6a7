"""The Processing algorithm for the `sample` job."""

from ..jobs.sample import Sample
from .base import JobAlgorithm


class SampleAlgorithm(JobAlgorithm):
    job = Sample
    group_id = "scores"
