"""`distill` in Processing."""

from ..jobs.distill import Distill
from .base import JobAlgorithm


class DistillAlgorithm(JobAlgorithm):
    job = Distill
    group_id = "tools"
