"""`evaluate` in Processing."""

from ..jobs.evaluate import Evaluate
from .base import JobAlgorithm


class EvaluateAlgorithm(JobAlgorithm):
    job = Evaluate
    group_id = "scores"
