"""The Processing algorithm for the `evaluate` job."""

from ..jobs.evaluate import Evaluate
from .base import JobAlgorithm


class EvaluateAlgorithm(JobAlgorithm):
    job = Evaluate
    group_id = "scores"
