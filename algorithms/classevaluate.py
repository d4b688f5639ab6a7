"""The Processing algorithm for the `classevaluate` job."""

from ..jobs.classevaluate import ClassEvaluate
from .base import JobAlgorithm


class ClassEvaluateAlgorithm(JobAlgorithm):
    job = ClassEvaluate
    group_id = "scores"
