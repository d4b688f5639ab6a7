"""The Processing algorithm for the `estimate` job."""

from ..jobs.estimate import Estimate
from .base import JobAlgorithm


class EstimateAlgorithm(JobAlgorithm):
    job = Estimate
    group_id = "scores"
