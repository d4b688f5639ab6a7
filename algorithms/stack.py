"""The Processing algorithm for the `stack` job."""

from ..jobs.stack import Stack
from .base import JobAlgorithm


class StackAlgorithm(JobAlgorithm):
    job = Stack
    group_id = "predictors"
