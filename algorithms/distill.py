"""The Processing algorithm for the `distill` job."""

from ..jobs.distill import Distill
from .base import JobAlgorithm


class DistillAlgorithm(JobAlgorithm):
    job = Distill
    group_id = "tools"
